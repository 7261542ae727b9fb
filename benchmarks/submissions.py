"""Evaluating the prediction files of an external method, and storing them as a leaderboard entry."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from vadbench.datamodules.datasets.crowd_splits import CrowdManifest, parse_crowd_protocol, select_test_labels
from vadbench.datamodules.datasets.manifest import DatasetManifest
from vadbench.datamodules.formats.box_columns import validate_pixel_coordinates
from vadbench.datamodules.types import BEHAVIOURS, UNLABELED
from vadbench.errors import InputError
from vadbench.filesystem import ensure_writable
from vadbench.leaderboard.evaluation.classification import ClassificationMetrics, evaluate_classes
from vadbench.leaderboard.evaluation.evaluator import FrameMetrics, evaluate_protocol
from vadbench.leaderboard.evaluation.grading import (
    compute_anomaly_metrics,
    compute_classification_metrics,
    extract_masked_tracks,
)
from vadbench.leaderboard.evaluation.localization import LocalizationMetrics, evaluate_localization
from vadbench.leaderboard.evaluation.prediction_files.classes import read_classes
from vadbench.leaderboard.evaluation.prediction_files.regions import read_regions
from vadbench.leaderboard.evaluation.prediction_files.scores import write_scores
from vadbench.leaderboard.evaluation.protocols import PRIMARY_PROTOCOL, ScoreArray
from vadbench.leaderboard.evaluation.scene_metrics import SceneMetrics, evaluate_scenes
from vadbench.leaderboard.evaluation.score_checks import find_score_defect
from vadbench.leaderboard.records import (
    EXTERNAL_SUITE,
    REGIONS_FILE,
    SCORES_FILE,
    AnomalyRecord,
    ClassificationRecord,
    DatasetMetadata,
    write_record,
)
from vadbench.leaderboard.run_directory import RunKey, select_run_directory, write_run


@dataclass(frozen=True)
class Submission:
    """The files to grade, and the test data and protocol to grade them on."""

    scores_path: Path
    regions_path: Path | None
    manifest: DatasetManifest | CrowdManifest
    protocol: str
    seed: int
    frame_scores: Mapping[str, ScoreArray] = field(default_factory=dict)  # as read from an anomaly method's file
    is_negated: bool = False  # True if `frame_scores` are the negated values of the file

    @property
    def is_partial(self) -> bool:
        return bool(self.manifest.test.missing if isinstance(self.manifest, DatasetManifest) else self.manifest.missing)


@dataclass(frozen=True)
class ScoreEvaluation:
    metrics: FrameMetrics
    scene_metrics: dict[str, SceneMetrics] | None  # None for a single-scene dataset
    localization: LocalizationMetrics | None  # None without a region file
    defect: str | None  # a mistake that makes the metrics meaningless


@dataclass(frozen=True)
class ClassEvaluation:
    metrics: ClassificationMetrics
    constant_class: str | None  # the predicted behavior, if it is the same in every frame


@dataclass(frozen=True)
class StoredEntry:
    run_directory: Path
    superseded_directories: list[Path]  # where an earlier entry of the same name was moved


def evaluate_score_file(submission: Submission, manifest: DatasetManifest) -> ScoreEvaluation:
    """Evaluate the frame scores, and the regions if there are any, on the test videos of `manifest`."""
    frame_counts = {video.name: video.length for video in manifest.test.videos}
    scores = submission.frame_scores
    metrics = evaluate_protocol(scores, manifest.labels, submission.protocol)
    localization = None
    if submission.regions_path:
        if not manifest.masks:
            raise InputError(f"this copy of {manifest.name} has no masks to grade regions against")
        regions = read_regions(submission.regions_path, frame_counts)
        validate_pixel_coordinates(submission.regions_path, chain.from_iterable(regions.values()))
        localization = evaluate_localization(scores, None, regions, extract_masked_tracks(manifest))
    scene_metrics = evaluate_scenes(scores, manifest.name, manifest.labels, submission.protocol)
    defect = find_score_defect(scores, metrics, submission.is_negated)
    return ScoreEvaluation(metrics, scene_metrics, localization, defect)


def evaluate_class_file(submission: Submission, manifest: CrowdManifest) -> ClassEvaluation:
    """Evaluate the predicted behaviors on the test frames of the submission's protocol."""
    test_labels = select_test_labels(manifest.labels, parse_crowd_protocol(submission.protocol), submission.seed)
    predictions = read_classes(submission.scores_path, test_labels)
    metrics = evaluate_classes(predictions, test_labels)
    predicted_classes = np.setdiff1d(np.concatenate(list(predictions.values())), [UNLABELED])
    constant_class = BEHAVIOURS[predicted_classes[0]] if len(predicted_classes) == 1 else None
    return ClassEvaluation(metrics, constant_class)


def store_entry(submission: Submission, row: str, metadata: DatasetMetadata, output_directory: Path) -> StoredEntry:
    """Store the files and their record as a run. An earlier entry of the same name is superseded."""
    class_protocol = submission.protocol if isinstance(submission.manifest, CrowdManifest) else None
    key = RunKey.from_names(EXTERNAL_SUITE, metadata, class_protocol, row, submission.seed)
    lock_path = key.get_lock_path(output_directory)
    ensure_writable(lock_path.parent)
    superseded_directories: list[Path] = []
    with FileLock(lock_path):
        run_directory = select_run_directory(output_directory, key)
        with write_run(run_directory, superseded_directories.append) as staging_directory:
            if submission.frame_scores:
                write_scores(staging_directory / SCORES_FILE, submission.frame_scores)
            else:
                shutil.copyfile(submission.scores_path, staging_directory / SCORES_FILE)
            if submission.regions_path:
                shutil.copyfile(submission.regions_path, staging_directory / REGIONS_FILE)
            write_record(staging_directory, _create_record(submission, row, metadata, staging_directory))
    return StoredEntry(run_directory, superseded_directories)


def _create_record(
    submission: Submission, row: str, metadata: DatasetMetadata, directory: Path
) -> AnomalyRecord | ClassificationRecord:
    """Return the record of an outside entry, with the metrics of the files in `directory`."""
    manifest = submission.manifest
    fields: dict[str, Any] = {
        "suite": EXTERNAL_SUITE,
        "row": row,
        "method": row,
        "settings": {},
        "seed": submission.seed,
        "dataset": metadata,
        "environment": None,
        "training": None,
        "scoring_seconds": None,
    }
    if isinstance(manifest, CrowdManifest):
        protocol = parse_crowd_protocol(submission.protocol)
        fields |= compute_classification_metrics(
            directory, select_test_labels(manifest.labels, protocol, submission.seed)
        )
        return ClassificationRecord(**fields, protocol=protocol, frame_rates=manifest.frame_rates, graph=None)
    fields |= compute_anomaly_metrics(
        directory, manifest.name, manifest.labels, extract_masked_tracks(manifest) if submission.regions_path else {}
    )
    return AnomalyRecord(
        **fields, paper_protocol=None if submission.protocol == PRIMARY_PROTOCOL else submission.protocol
    )
