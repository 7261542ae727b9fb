"""Verification and completion of a record's metrics, from the prediction files in its run directory."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, cast

from numpy.typing import NDArray
from pydantic import RootModel

from vadbench.datamodules.datasets.crowd_splits import select_test_labels
from vadbench.datamodules.datasets.manifest import compute_label_digest
from vadbench.errors import InputError
from vadbench.filesystem import write_text
from vadbench.leaderboard.evaluation.grading import compute_anomaly_metrics, compute_classification_metrics
from vadbench.leaderboard.evaluation.protocols import PROTOCOLS
from vadbench.leaderboard.evaluation.regions import Tracks
from vadbench.leaderboard.records import (
    RECORD_FILE,
    AnomalyRecord,
    ClassificationRecord,
    RunRecord,
    format_json,
    read_json,
    read_record,
)

type AnyLabels = dict[str, NDArray[Any]]  # frame labels of either task, by video

ABSOLUTE_TOLERANCE = 1e-6
OPTIONAL_FRAME_METRICS = ("padded_macro_auc", "video_mean_auc")  # absent from records of release 0.3.0
JsonObject = RootModel[dict[str, Any]]


def select_record_labels(run_directory: Path, record: RunRecord, labels: AnyLabels) -> AnyLabels:
    """Return the labels of the record's test videos. Raise `InputError` if they do not match its label digest."""
    record_labels = {video: labels[video] for video in record.dataset.test_videos if video in labels}
    if compute_label_digest(record_labels) != record.dataset.label_digest:
        raise InputError(
            f"{run_directory}: the record's test videos or labels are not those of this copy of {record.dataset.name}"
        )
    return record_labels


def find_metric_mismatches(
    run_directory: Path,
    record: AnomalyRecord | ClassificationRecord,
    labels: AnyLabels,
    ground_truth: Mapping[str, Tracks],
) -> list[str]:
    """Recompute the metrics of `record`, and return a message for each one that differs from its stored value.

    Args:
        run_directory: Contains the record's prediction files.
        record: The record to verify. Fields that it lacks are skipped.
        labels: The dataset's frame labels, by video.
        ground_truth: The tracks of the videos that have masks. If it is empty, localization is not verified.
    """
    recomputed_fields = _recompute_fields(run_directory, record, labels, ground_truth)
    if isinstance(record, AnomalyRecord):
        for protocol in PROTOCOLS.keys() - record.metrics.keys():
            del recomputed_fields["metrics"][protocol]
    recorded_fields = record.model_dump(mode="json", include=set(recomputed_fields))
    return [
        f"{run_directory}: {message}"
        for name, recomputed_value in recomputed_fields.items()
        if recorded_fields[name] is not None
        for message in _describe_mismatches(name, recomputed_value, recorded_fields[name])
    ]


def add_missing_metrics(run_directory: Path, record: AnomalyRecord, labels: AnyLabels) -> AnomalyRecord:
    """Add the frame-level metrics and protocols that `record` lacks to its file, and return the complete record.

    They are computed from the run's score file. Every stored value, and the file's format version, stay as they are.

    Args:
        run_directory: Contains the record and its score file.
        record: The stored record, for which `find_metric_mismatches` has found no mismatch.
        labels: The dataset's frame labels, by video.
    """
    if not _has_missing_metrics(record):
        return record
    record_path = run_directory / RECORD_FILE
    stored_fields = read_json(record_path, JsonObject)
    stored_metrics = stored_fields.root["metrics"]
    for protocol, metrics in _recompute_fields(run_directory, record, labels, {})["metrics"].items():
        stored_values = stored_metrics.setdefault(protocol, {})
        stored_values.update({name: value for name, value in metrics.items() if stored_values.get(name) is None})
    write_text(record_path, format_json(stored_fields))
    return cast(AnomalyRecord, read_record(record_path))


def _has_missing_metrics(record: AnomalyRecord) -> bool:
    """Return True if `record` lacks a protocol, or a metric that all labels define."""
    return not PROTOCOLS.keys() <= record.metrics.keys() or any(
        getattr(metrics, name) is None for metrics in record.metrics.values() for name in OPTIONAL_FRAME_METRICS
    )


def _recompute_fields(
    run_directory: Path,
    record: AnomalyRecord | ClassificationRecord,
    labels: AnyLabels,
    ground_truth: Mapping[str, Tracks],
) -> dict[str, Any]:
    """Return the record's metric fields as JSON values, computed from its prediction files."""
    labels = select_record_labels(run_directory, record, labels)
    if isinstance(record, ClassificationRecord):
        fields = compute_classification_metrics(run_directory, select_test_labels(labels, record.protocol, record.seed))
    else:
        record_ground_truth = {video: ground_truth[video] for video in labels if video in ground_truth}
        fields = compute_anomaly_metrics(run_directory, record.dataset.name, labels, record_ground_truth)
    return JsonObject(fields).model_dump(mode="json")


def _describe_mismatches(name: str, recomputed: Any, recorded: Any) -> Iterator[str]:
    if isinstance(recomputed, dict) and isinstance(recorded, dict) and recomputed.keys() == recorded.keys():
        for key in recomputed:
            if recorded[key] is not None or key not in OPTIONAL_FRAME_METRICS:
                yield from _describe_mismatches(f"{name} {key}", recomputed[key], recorded[key])
    elif not _is_close(recomputed, recorded):
        if isinstance(recomputed, list | dict):
            yield f"{name} differs"
        else:
            yield f"{name} differs (recorded {recorded}, recomputed {recomputed})"


def _is_close(recomputed: Any, recorded: Any) -> bool:
    if recomputed == recorded:
        return True
    if isinstance(recomputed, list) and isinstance(recorded, list):
        return len(recomputed) == len(recorded) and all(map(_is_close, recomputed, recorded))
    if isinstance(recomputed, float) and isinstance(recorded, float):
        return math.isclose(recomputed, recorded, abs_tol=ABSOLUTE_TOLERANCE)
    return False
