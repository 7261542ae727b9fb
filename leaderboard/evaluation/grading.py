"""The fields of a record, computed from the prediction files in a run directory and from the dataset's manifest."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vadbench.datamodules.datasets.crowd_splits import CrowdManifest
from vadbench.datamodules.datasets.manifest import DatasetManifest, Labels, compute_label_digest
from vadbench.datamodules.registry import DATASETS
from vadbench.datamodules.types import Classes
from vadbench.leaderboard.evaluation.classification import ClassificationMetrics, compute_video_confusions
from vadbench.leaderboard.evaluation.evaluator import compute_video_pairs, evaluate_all_protocols
from vadbench.leaderboard.evaluation.localization import evaluate_localization
from vadbench.leaderboard.evaluation.prediction_files.classes import read_classes
from vadbench.leaderboard.evaluation.prediction_files.regions import read_regions
from vadbench.leaderboard.evaluation.prediction_files.scores import read_scores
from vadbench.leaderboard.evaluation.regions import Tracks, extract_ground_truth_tracks
from vadbench.leaderboard.evaluation.scene_metrics import evaluate_scenes
from vadbench.leaderboard.records import PIXEL_SCORES_FILE, REGIONS_FILE, SCORES_FILE, DatasetMetadata


def compute_anomaly_metrics(
    run_directory: Path, dataset_name: str, labels: Labels, ground_truth: Mapping[str, Tracks]
) -> dict[str, Any]:
    """Return the metric fields of an `AnomalyRecord`.

    Args:
        run_directory: Contains the score file, and optionally the region and pixel score files.
        dataset_name: Determines the scene of each video.
        labels: Frame labels, by test video.
        ground_truth: The tracks of the test videos that have masks. Localization is evaluated only if this is not
            empty and the region file exists.
    """
    frame_counts = {video: len(video_labels) for video, video_labels in labels.items()}
    scores = read_scores(run_directory / SCORES_FILE, frame_counts)
    fields: dict[str, Any] = {
        "metrics": evaluate_all_protocols(scores, labels),
        "by_video": compute_video_pairs(scores, labels),
        "by_scene": evaluate_scenes(scores, dataset_name, labels),
    }
    regions_path = run_directory / REGIONS_FILE
    if ground_truth and regions_path.exists():
        pixel_scores_path = run_directory / PIXEL_SCORES_FILE
        pixel_scores = None
        if pixel_scores_path.exists():
            pixel_scores = read_scores(pixel_scores_path, {video: frame_counts[video] for video in ground_truth})
        detections = read_regions(regions_path, frame_counts)
        fields["localisation"] = evaluate_localization(scores, pixel_scores, detections, ground_truth)
    return fields


def extract_masked_tracks(manifest: DatasetManifest) -> dict[str, Tracks]:
    """Return the ground-truth tracks of each test video that has masks."""
    return {video: extract_ground_truth_tracks(read_masks()) for video, read_masks in manifest.masks.items()}


def compute_classification_metrics(run_directory: Path, test_labels: Mapping[str, Classes]) -> dict[str, Any]:
    """Return the metric fields of a `ClassificationRecord`, from the prediction file in `run_directory`."""
    predictions = read_classes(run_directory / SCORES_FILE, test_labels)
    video_confusions = compute_video_confusions(predictions, test_labels)
    return {"figures": ClassificationMetrics.from_video_confusions(video_confusions), "by_video": video_confusions}


def build_dataset_metadata(
    manifest: DatasetManifest | CrowdManifest,
    *,
    partial: bool | None = None,
    pixel_digest: str = "",
    boxes_digest: str | None = None,
    replaced_frames: Sequence[str] = (),
) -> DatasetMetadata:
    """Return a record's description of its dataset.

    Args:
        manifest: The dataset. Every video of a crowd dataset is both a training and a test video.
        partial: Whether videos are missing. By default, True if the manifest reports any.
        pixel_digest: The digest of the decoded frames. Empty for an external entry.
        boxes_digest: The digest of the imported boxes, if the method used any.
        replaced_frames: The image files that could not be decoded.
    """
    if isinstance(manifest, DatasetManifest):
        train_videos = manifest.train.videos
        test_videos = manifest.test.videos
    else:
        train_videos = test_videos = manifest.split.videos
    alternative_label_sets = DATASETS[manifest.name].label_sets[1:] if manifest.name in DATASETS else ()
    return DatasetMetadata(
        name=manifest.name,
        layout=manifest.layout,
        partial=bool(manifest.missing) if partial is None else partial,
        train_videos={video.name: video.length for video in train_videos},
        test_videos={video.name: video.length for video in test_videos},
        label_set=manifest.label_set,
        default_labels=manifest.label_set not in alternative_label_sets,
        label_digest=compute_label_digest(manifest.labels),
        pixel_digest=pixel_digest,
        boxes_digest=boxes_digest,
        replaced_frames=list(replaced_frames),
    )
