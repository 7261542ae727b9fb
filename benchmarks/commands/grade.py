"""`vadbench grade`."""

__lazy_modules__ = ["vadbench.benchmarks.table_files", "vadbench.leaderboard.source_names"]

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vadbench.benchmarks.grading_labels import (
    adopt_local_training_split,
    find_crowd_labels,
    get_test_frame_counts,
    select_scored_videos,
)
from vadbench.benchmarks.submissions import Submission, evaluate_class_file, evaluate_score_file, store_entry
from vadbench.benchmarks.table_files import get_runs_directory, write_tables
from vadbench.datamodules.datasets.crowd_splits import CrowdManifest, parse_crowd_protocol
from vadbench.datamodules.datasets.manifest import DatasetManifest
from vadbench.datamodules.datasets.med import Med
from vadbench.datamodules.registry import DATASETS, get_dataset
from vadbench.errors import InputError
from vadbench.leaderboard.evaluation.grading import (
    build_dataset_metadata,
)
from vadbench.leaderboard.evaluation.prediction_files.released_scores import ScoreFormat, read_released_scores
from vadbench.leaderboard.evaluation.protocols import PRIMARY_PROTOCOL, PROTOCOLS
from vadbench.leaderboard.records import (
    ROW_NAME_PATTERN,
)
from vadbench.leaderboard.source_names import assign_dataset_name


@dataclass(frozen=True)
class GradeResult:
    metrics: dict[str, Any]  # the fields of the JSON output
    summary: str  # of the test data
    metric_lines: list[str]
    defect: str | None = None  # a mistake that makes the metrics meaningless


def run_grade(
    *,
    scores_path: Path,
    dataset_name: str,
    key: str | None,
    skipped_frame_count: int,
    is_higher_normal: bool,
    protocol: str | None,
    seed: int,
    label_set: str | None,
    regions_path: Path | None,
    entry_name: str | None,
    runs_directory: Path | None,
    data_directory: Path | None,
    allow_partial: bool,
    use_json: bool,
) -> None:
    """Print the metrics of `scores_path`. With `entry_name`, also store it as the outside entry of that name."""
    if seed < 0:
        raise InputError(f"--seed cannot be negative, got {seed}")
    if entry_name is not None and not re.fullmatch(ROW_NAME_PATTERN, entry_name):
        raise InputError(
            "an entry's name has at most 100 letters, digits, spaces or .:+-, and starts with a letter or digit; "
            f"got --enter {entry_name!r}"
        )
    dataset = get_dataset(dataset_name)
    score_format = ScoreFormat(key, skipped_frame_count, is_higher_normal)
    manifest: DatasetManifest | CrowdManifest
    if isinstance(dataset, Med):
        if regions_path:
            raise InputError(f"{dataset.name} has no masks to grade regions against")
        if score_format != ScoreFormat():
            raise InputError(
                f"--key, --skip-first and --higher-is-normal apply to anomaly scores, but {dataset.name} is graded on "
                "a CSV file of predicted classes"
            )
        crowd_protocol = parse_crowd_protocol(protocol or "held-out")
        manifest = dataset.find(data_directory, label_set=label_set)
        manifest = find_crowd_labels(dataset, manifest, scores_path, data_directory, crowd_protocol, seed)
        manifest.validate_completeness(allow_partial=allow_partial)
        submission = Submission(scores_path, None, manifest, crowd_protocol, seed)
        result = _grade_classes(submission, manifest)
    else:
        protocol = protocol or PRIMARY_PROTOCOL
        if protocol not in PROTOCOLS:
            raise InputError(f"unknown protocol {protocol!r}; choose from {', '.join(PROTOCOLS)}")
        manifest = dataset.find_labels(data_directory, label_set=label_set)
        manifest.validate_completeness(allow_partial=allow_partial, training=False)
        scores = read_released_scores(scores_path, get_test_frame_counts(manifest), score_format)
        manifest = select_scored_videos(manifest, scores, allow_partial=allow_partial)
        if entry_name:
            manifest = adopt_local_training_split(dataset, manifest, data_directory)
        scores = {video: scores[video] for video in manifest.labels}
        submission = Submission(scores_path, regions_path, manifest, protocol, seed, scores, is_higher_normal)
        result = _grade_scores(submission, manifest)

    partial_suffix = " (partial copy)" if submission.is_partial else ""
    lines = [f"{manifest.name}{partial_suffix}: {result.summary}, protocol {submission.protocol}", *result.metric_lines]
    if result.defect:
        if entry_name:
            raise InputError(f"{scores_path} was not entered, because {result.defect}")
        lines.append(f"These metrics are not valid, because {result.defect}")
    if entry_name:
        output_directory = get_runs_directory(runs_directory)
        metadata = build_dataset_metadata(manifest, partial=submission.is_partial)
        if dataset_name.lower() not in DATASETS:
            metadata.name = assign_dataset_name(output_directory, metadata, Path(dataset_name).expanduser())
        entry = store_entry(submission, entry_name, metadata, output_directory)
        lines += [f"The earlier entry moved to {directory}" for directory in entry.superseded_directories]
        lines.append(f"Entered as {entry.run_directory}")
        write_tables(output_directory, data_directory, {})
    if use_json:
        description = {"dataset": manifest.name, "partial": submission.is_partial, "protocol": submission.protocol}
        print(json.dumps(description | result.metrics | {"defect": result.defect}))
    else:
        print("\n  ".join(lines))


def _grade_scores(submission: Submission, manifest: DatasetManifest) -> GradeResult:
    evaluation = evaluate_score_file(submission, manifest)
    metrics = evaluation.metrics
    fields: dict[str, Any] = {"labels": manifest.label_set} | metrics.model_dump(exclude={"roc"})
    values = {
        "AUC": _format_percent(metrics.auc) + _format_interval(metrics.auc_interval, ".2%"),
        "even AUC": f"{_format_percent(metrics.even_auc)} on the even-numbered videos",
        "macro AUC": f"{_format_percent(metrics.macro_auc)} over the {metrics.macro_videos} videos with both classes",
        "padded macro AUC": f"{_format_percent(metrics.padded_macro_auc)} over all videos",
        "video-mean AUC": _format_percent(metrics.video_mean_auc),
        "AP": _format_percent(metrics.ap),
        "EER": _format_percent(metrics.eer),
    }
    if localization := evaluation.localization:
        fields |= localization.model_dump(include={"rbdc", "tbdc"})
        values["RBDC"] = f"{_format_percent(localization.rbdc)} on the {localization.videos} videos with masks"
        values["TBDC"] = _format_percent(localization.tbdc)
    for scene, scene_metrics in (evaluation.scene_metrics or {}).items():
        fields.setdefault("by_scene", {})[scene] = scene_metrics.model_dump()
        values[f"scene {scene}"] = f"AUC {_format_percent(scene_metrics.auc)}, AP {_format_percent(scene_metrics.ap)}"
    name_width = max(map(len, values))
    lines = [f"{name:{name_width}}  {value}" for name, value in values.items()]
    frame_count = sum(video.length for video in manifest.test.videos)
    summary = f"{len(manifest.test.videos)} videos, {frame_count:,} frames, labels from {manifest.label_set}"
    return GradeResult(fields, summary, lines, evaluation.defect)


def _grade_classes(submission: Submission, manifest: CrowdManifest) -> GradeResult:
    evaluation = evaluate_class_file(submission, manifest)
    metrics = evaluation.metrics
    lines = [
        f"accuracy             {_format_percent(metrics.accuracy)}",
        f"mean class accuracy  {_format_percent(metrics.mean_class_accuracy)}",
        f"Kappa                {metrics.kappa:.3f}{_format_interval(metrics.kappa_interval, '.3f')}",
    ]
    # A constant prediction is not a defect: it is what the majority-class baseline gives.
    if evaluation.constant_class is not None:
        lines.append(f"The prediction is constant: every frame has {evaluation.constant_class}")
    frame_rates = " and ".join(map(str, manifest.frame_rates))
    return GradeResult(metrics.model_dump(), f"{np.sum(metrics.confusion):,} frames at {frame_rates} frames/s", lines)


def _format_interval(interval: tuple[float, float] | None, format_spec: str) -> str:
    if interval is None:
        return ""
    lower_bound, upper_bound = interval
    return f" (95% interval over videos: {lower_bound:{format_spec}} to {upper_bound:{format_spec}})"


def _format_percent(fraction: float | None) -> str:
    return "undefined" if fraction is None else f"{fraction:.2%}"
