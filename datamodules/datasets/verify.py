"""Verification of a dataset by decoding all its videos."""

from collections import Counter
from pathlib import Path

from vadbench.datamodules.datasets.crowd_splits import CrowdManifest
from vadbench.datamodules.datasets.manifest import DatasetManifest
from vadbench.datamodules.types import BEHAVIOURS, UNLABELED
from vadbench.datamodules.video.sources import VideoSource


def verify_dataset(manifest: DatasetManifest | CrowdManifest) -> str:
    """Return a report of the dataset's contents. Videos that are too damaged are moved to `manifest.missing`."""
    lines = (
        _describe_crowd_dataset(manifest) if isinstance(manifest, CrowdManifest) else _verify_anomaly_dataset(manifest)
    )
    lines += [f"missing: {message}" for message in manifest.missing] or ["nothing is missing"]
    return "\n  ".join([f"{manifest.name}, {manifest.layout} layout", *lines])


def _describe_crowd_dataset(manifest: CrowdManifest) -> list[str]:
    """`Med.find` has already decoded the videos."""
    counts = Counter(label for labels in manifest.labels.values() for label in labels.tolist())
    class_counts = ", ".join(
        f"{counts[label]:,} {name}" for label, name in enumerate(("unlabelled", *BEHAVIOURS), UNLABELED)
    )
    frame_rates = ", ".join(map(str, manifest.frame_rates)) or 0
    return [
        f"{len(manifest.labels)} videos, {counts.total():,} frames at {frame_rates} a second",
        f"frames: {class_counts}",
        f"detections: {manifest.detections or 'none, so a detector will find the people'}",
    ]


def _verify_anomaly_dataset(manifest: DatasetManifest) -> list[str]:
    replaced_files: dict[tuple[Path, ...], list[Path]] = {}

    def decode_video(video: VideoSource) -> list[str]:
        paths = replaced_files[video.files] = []
        for _ in video.read(paths.append):
            pass
        return [path.name for path in paths]

    manifest.exclude_damaged_videos(decode_video)
    training_summary, test_summary = (
        f"{len(split.videos)} videos, {sum(video.length for video in split.videos):,} frames"
        for split in (manifest.train, manifest.test)
    )
    anomalous_count = sum(int(labels.sum()) for labels in manifest.labels.values())
    return [
        f"training: {training_summary}",
        f"test: {test_summary}, {anomalous_count:,} anomalous (labels from {manifest.label_set}), "
        f"{len(manifest.masks)} videos with masks",
        *(
            f"cannot be decoded, replaced by its neighbour: {path}"
            for video in manifest.train.videos + manifest.test.videos
            for path in replaced_files[video.files]
        ),
    ]
