"""The test videos and labels on which a prediction file is graded. The dataset's video files are not required."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice, product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vadbench.datamodules.datasets.base import AnomalyDatasetSpec
from vadbench.datamodules.datasets.crowd_splits import ClassLabels, CrowdManifest, CrowdProtocol, select_test_labels
from vadbench.datamodules.datasets.manifest import DatasetManifest, Split
from vadbench.datamodules.datasets.med import ANNOTATED_FPS, Med
from vadbench.datamodules.types import UNLABELED
from vadbench.errors import InputError, format_truncated_list
from vadbench.leaderboard.evaluation.prediction_files.classes import read_sparse_classes

MAX_FRAME_STRIDE = 30
MAX_UNDECODED_FRAME_COUNT = 2  # at the end of a full-rate MED video
MAX_LENGTH_COMBINATION_COUNT = 64


def get_test_frame_counts(manifest: DatasetManifest) -> dict[str, int]:
    """Return the frame counts of the test videos in the dataset's order, including those without a label file."""
    frame_counts = {video.name: video.length for video in manifest.test.videos}
    if manifest.unlabeled_frame_counts:
        return dict(sorted((frame_counts | manifest.unlabeled_frame_counts).items()))
    return frame_counts


def select_scored_videos(
    manifest: DatasetManifest,
    scored_videos: Collection[str],
    *,
    allow_partial: bool,
) -> DatasetManifest:
    """Return the manifest of the labeled videos that have scores."""
    selection = manifest.select_test_videos(scored_videos, "it has no scores")
    if not selection.test.missing:
        return selection
    selection.validate_completeness(allow_partial=True, training=False)  # at least one video must remain
    if not allow_partial:
        unscored_videos = [video for video in manifest.labels if video not in scored_videos]
        raise InputError(
            f"scores are missing for the test videos {format_truncated_list(unscored_videos)}. "
            "Pass --allow-partial to grade only the others; their results go in a separate table"
        )
    return selection


def adopt_local_training_split(
    dataset: AnomalyDatasetSpec, manifest: DatasetManifest, data_directory: Path | None
) -> DatasetManifest:
    """Return `manifest` with the training videos of the copy on disk, so that an entry is ranked with the runs on it.

    That applies only if the copy has the same test videos, and those are a subset or the official training videos
    are unknown.
    """
    if manifest.test.missing or not manifest.train.videos:
        with suppress(InputError):
            local_manifest = dataset.find(data_directory, label_set=manifest.label_set)
            if local_manifest.labels.keys() == manifest.labels.keys():
                return replace(manifest, train=local_manifest.train, layout=local_manifest.layout)
    return manifest


def find_crowd_labels(
    dataset: Med, manifest: CrowdManifest, path: Path, data_directory: Path | None, protocol: CrowdProtocol, seed: int
) -> CrowdManifest:
    """Return `manifest` if it has videos, else the annotation at the only frame rate that fits the file `path`."""
    if manifest.labels:
        return manifest
    annotation = dataset.read_behaviors(data_directory)
    predictions = read_sparse_classes(path, {video: len(labels) for video, labels in annotation.items()})
    predicted_frames = {video: np.flatnonzero(classes != UNLABELED) for video, classes in predictions.items()}
    labels_by_stride = {}
    for stride in range(1, MAX_FRAME_STRIDE + 1):
        for labels in _iterate_sampled_labels(annotation, stride, predicted_frames, protocol):
            if all(
                np.isin(np.flatnonzero(test_labels != UNLABELED), predicted_frames[video]).all()
                for video, test_labels in select_test_labels(labels, protocol, seed).items()
            ):
                labels_by_stride[stride] = labels
                break
    if len(labels_by_stride) != 1:
        raise InputError(
            f"the videos of {dataset.name} were not found, and the frame rate of {path} is ambiguous without them: its "
            f"frames match {'several' if labels_by_stride else 'no'} integer strides through the annotation at "
            f"{ANNOTATED_FPS:.2f} frames/s. Check --protocol and --seed, or add the videos that were classified"
        )
    stride, labels = labels_by_stride.popitem()
    split = Split.from_frame_counts({video: len(values) for video, values in labels.items()}, ANNOTATED_FPS / stride)
    return CrowdManifest(dataset.name, dataset.layout, dataset.groups, None, split, labels)


def _iterate_sampled_labels(
    annotation: ClassLabels, stride: int, predicted_frames: Mapping[str, NDArray[np.intp]], protocol: CrowdProtocol
) -> Iterator[ClassLabels]:
    """Yield the labels of every `stride`-th frame, for the video lengths that contain all `predicted_frames`.

    A video may decode to fewer frames than are annotated. Under `held-out`, its last prediction shows that. Under
    `paper`, the lengths determine the random split, so their combinations are yielded, the longest first.
    """
    length_choices = []
    for video, labels in annotation.items():
        sampled_labels = labels[::stride]
        predicted_length = int(predicted_frames[video].max(initial=-1)) + 1
        min_length = max(predicted_length, len(labels[:-MAX_UNDECODED_FRAME_COUNT:stride]))
        lengths = range(len(sampled_labels), min_length - 1, -1)
        if sampled_labels[-1] == UNLABELED:
            lengths = lengths[:1]
        elif protocol == "held-out":
            lengths = lengths[-1:]
        length_choices.append(lengths)
    for combination in islice(product(*length_choices), MAX_LENGTH_COMBINATION_COUNT):
        yield {
            video: labels[::stride][:length]
            for (video, labels), length in zip(annotation.items(), combination, strict=True)
        }
