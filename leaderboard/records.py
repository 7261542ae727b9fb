"""A run's record: its configuration, its provenance and its metrics. The field names are the stored format."""

import json
import re
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    FiniteFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from vadbench.datamodules.datasets.crowd_splits import CrowdProtocol
from vadbench.datamodules.types import Task
from vadbench.errors import InputError, raise_collected_errors
from vadbench.filesystem import TEMPORARY_PREFIX, write_text
from vadbench.leaderboard.evaluation.classification import ClassificationMetrics, FlatConfusionMatrix, bootstrap_kappa
from vadbench.leaderboard.evaluation.evaluator import FrameMetrics
from vadbench.leaderboard.evaluation.frame_metrics import VideoPairs
from vadbench.leaderboard.evaluation.localization import LocalizationMetrics
from vadbench.leaderboard.evaluation.protocols import PRIMARY_PROTOCOL, REQUIRED_PROTOCOLS, ScoreArray
from vadbench.leaderboard.evaluation.scene_metrics import SceneMetrics
from vadbench.migrations import FORMAT_VERSION, migrate_hyperparameters

RECORD_FILE = "record.json"
SCORES_FILE = "scores.csv"
PIXEL_SCORES_FILE = "pixel-scores.csv"
REGIONS_FILE = "regions.csv"
LEGACY_STAGING_DIRECTORY = ".unfinished"  # the staging directory of release 0.3.0, which a killed run may have left
SUPERSEDED_DIRECTORY = "superseded"
EXTERNAL_SUITE = "outside"  # the suite of entries that were graded, not run
ROW_NAME_PATTERN = r"^\w[\w .:+-]{0,99}$"  # it also names a directory
MAX_REPORTED_ERROR_COUNT = 4
DATA_PREFIX = "data."  # qualifies the name of a clip option
TRAINER_PREFIX = "trainer."


class DatasetMetadata(BaseModel):
    """The videos and labels that a run used."""

    name: str
    layout: str
    partial: bool  # True if videos of the dataset were missing
    train_videos: dict[str, int]  # frame counts by video
    test_videos: dict[str, int]
    label_set: str
    default_labels: bool = True  # True if `label_set` is the dataset's default
    label_digest: str
    pixel_digest: str
    boxes_digest: str | None = None  # of the imported boxes, if the method used any
    replaced_frames: list[str]  # image files that could not be decoded

    @property
    def ranking_key(self) -> tuple[Any, ...]:
        """Runs are ranked together only if their keys are equal. The key does not depend on the video encoding."""
        return self.name, self.partial, self.label_digest, tuple(sorted(self.train_videos.items()))


class Environment(BaseModel):
    """The software and hardware of a run."""

    commit: str | None
    libraries: dict[str, str]  # versions by package name
    hardware: str
    precision: str


class TrainingSummary(BaseModel):
    """The identity, cost and logged values of a training run."""

    digest: str  # of everything that determines the weights: code, training settings, seed and pixels
    steps: int
    processes: int = 1  # the DDP world size
    frames: int  # the number of frames or frame crops that were read
    seconds: FiniteFloat
    peak_memory_mb: FiniteFloat
    logged: dict[str, FiniteFloat]  # each logged value's mean over the last tenth of the run
    validation: dict[str, FiniteFloat] = {}  # the values that the last validation logged, such as `val/loss`
    loss_curve: list[FiniteFloat] = []  # the means of `loss` over equal parts of the run, if it was logged
    # The same for every other logged value, with None for a part in which it was not logged.
    metric_curves: dict[str, list[FiniteFloat | None]] = {}
    precision: str | None = None  # the lowest precision that the first training step used


class SweepMetadata(BaseModel):
    """The sweep of which a run is one grid point. The values are in the run's options."""

    row: str  # the name of the swept row, without any values
    settings: list[str]  # the qualified names of the swept options


class ModelSize(BaseModel):
    """The size and the arithmetic cost of a trained model. A FLOP count is None if the counter saw no operation."""

    parameter_count: NonNegativeInt  # trainable and frozen, without the detector
    buffer_value_count: NonNegativeInt  # the checkpoint's other values, such as dictionaries, trees and statistics
    flops_per_frame: PositiveInt | None  # of torch's matrix products and convolutions, without the detector
    detector_parameter_count: PositiveInt | None = None  # None unless the run computed its boxes with a detector
    detector_flops_per_frame: PositiveInt | None = None


def _validate_protocols(metrics: dict[str, FrameMetrics]) -> dict[str, FrameMetrics]:
    if missing_protocols := set(REQUIRED_PROTOCOLS) - metrics.keys():
        raise ValueError(f"no metrics for {', '.join(sorted(missing_protocols))}")
    return metrics


def qualify_options(
    settings: dict[str, Any], data_options: dict[str, Any], trainer_options: dict[str, Any]
) -> dict[str, Any]:
    """Return all three in one dictionary, with the names `NAME`, `data.NAME` and `trainer.NAME`."""
    return (
        settings
        | {DATA_PREFIX + name: value for name, value in data_options.items()}
        | {TRAINER_PREFIX + name: value for name, value in trainer_options.items()}
    )


class RunRecord(BaseModel, ABC):
    """The fields of both tasks.

    An external entry has no `environment`, `training` or `scoring_seconds`. A run of an imported checkpoint, which was
    trained elsewhere, has no `training`.
    """

    format_version: Literal[2] = 2
    suite: str
    row: str  # the name in the table: a method with these settings
    method: str
    settings: dict[str, Any]
    data_options: dict[str, Any] = {}  # the clip options that determine the result
    trainer_options: dict[str, Any] = {}  # the Trainer arguments that were given
    seed: int
    dataset: DatasetMetadata
    environment: Environment | None
    training: TrainingSummary | None
    scoring_seconds: PositiveFloat | None  # decoding and scoring of the test videos
    code_digest: str | None = None  # of the method's code; None in external entries and in records of release 0.3.0
    pretrained_digest: str | None = None  # of the files and hub models that the settings name
    checkpoint_digest: str | None = None  # the SHA-256 of an imported checkpoint file
    sweep: SweepMetadata | None = None
    model_size: ModelSize | None = None  # None in external entries and in records of release 0.3.0
    updated_at: AwareDatetime | None = None  # orders the runs of different code, settings or data

    @model_validator(mode="before")
    @classmethod
    def _migrate_version_1(cls, fields: Any) -> Any:
        match fields:
            case {"format_version": 1, "method": str(method), "settings": dict(settings)}:
                return fields | {
                    "format_version": FORMAT_VERSION,
                    "settings": migrate_hyperparameters(method, settings),
                }
            case {"format_version": 1}:  # invalid; validation names the field
                return fields | {"format_version": FORMAT_VERSION}
        return fields

    @property
    def options(self) -> dict[str, Any]:
        """The settings, `data.*` and `trainer.*` options by qualified name. Only equal ones are averaged."""
        return qualify_options(self.settings, self.data_options, self.trainer_options)

    @property
    def is_external(self) -> bool:
        """True for scores that were submitted with `vadbench grade --enter`."""
        return self.training is None and self.checkpoint_digest is None

    @property
    def frames_per_second(self) -> float | None:
        """The scoring throughput, or None if the run was not timed."""
        if self.scoring_seconds is None:
            return None
        return sum(self.dataset.test_videos.values()) / self.scoring_seconds

    @property
    @abstractmethod
    def primary_metric(self) -> tuple[str, float]:
        """The protocol and the value of the primary metric, by which the run is ranked."""

    @abstractmethod
    def bootstrap_metric(self) -> ScoreArray | None:
        """Return the primary metric of each bootstrap sample of the test videos, or None without `by_video`."""


class AnomalyRecord(RunRecord):
    """The record of an anomaly detection run.

    Attributes:
        paper_protocol: The protocol of the method's paper, if it has one.
        metrics: The frame-level metrics, by protocol. An older record may have only `REQUIRED_PROTOCOLS`.
        localisation: The localization metrics. None if the dataset has no masks, or the method no maps or regions.
        masked_videos: The number of test videos with masks. None if the run did not count them.
        by_video: Frame pair counts under the primary protocol, from which the AUC is bootstrapped.
        by_scene: The metrics of each scene under the primary protocol. None for a single-scene dataset.
    """

    task: Literal["anomaly"] = "anomaly"
    paper_protocol: str | None
    metrics: Annotated[dict[str, FrameMetrics], AfterValidator(_validate_protocols)]
    localisation: LocalizationMetrics | None = None
    masked_videos: int | None = None
    by_video: VideoPairs | None = None
    by_scene: dict[str, SceneMetrics] | None = None

    @property
    def primary_metric(self) -> tuple[str, float]:
        return PRIMARY_PROTOCOL, self.metrics[PRIMARY_PROTOCOL].auc

    def bootstrap_metric(self) -> ScoreArray | None:
        return self.by_video.bootstrap_auc() if self.by_video else None


class FeatureGraph(BaseModel):
    """A learned, weighted directed graph over the features of a classifier."""

    features: list[str]
    weights: list[list[FiniteFloat]]  # [child, parent]


class ClassificationRecord(RunRecord):
    """The record of a classifier run over all folds.

    `training` is summed over the folds, and `dataset` lists every video as both a training and a test video.

    Attributes:
        protocol: How the videos or windows were split.
        frame_rates: The distinct frame rates of the videos, in frames per second.
        figures: The classification metrics, pooled over the folds.
        graph: The first fold's feature graph, if the method learns one.
        by_video: Each video's confusion matrix, from which Kappa is bootstrapped.
    """

    task: Literal["classification"] = "classification"
    protocol: CrowdProtocol
    frame_rates: list[PositiveFloat]
    figures: ClassificationMetrics
    graph: FeatureGraph | None
    by_video: list[FlatConfusionMatrix] | None = None

    @property
    def primary_metric(self) -> tuple[str, float]:
        return self.protocol, self.figures.kappa

    def bootstrap_metric(self) -> ScoreArray | None:
        return bootstrap_kappa(self.by_video) if self.by_video else None


class _TaskField(BaseModel):
    task: Task = "anomaly"


def format_validation_error(error: ValidationError) -> str:
    """Return the first validation errors on one line."""
    return "; ".join(
        f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}".removeprefix(": ")
        for detail in error.errors()[:MAX_REPORTED_ERROR_COUNT]
    )


def read_json[Model: BaseModel](path: Path, model: type[Model]) -> Model:
    """Parse the JSON file at `path` as `model`. Raise `InputError` if it is invalid."""
    return _parse_json(path, _read_text(path), model)


def _read_text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def _parse_json[Model: BaseModel](path: Path, text: str, model: type[Model]) -> Model:
    try:
        return model.model_validate_json(text)
    except ValidationError as error:
        is_newer_format = any(detail["loc"] == ("format_version",) for detail in error.errors())
        reason = "its format needs a newer vadbench" if is_newer_format else format_validation_error(error)
        raise InputError(f"{path} cannot be read: {reason}") from error


def format_json(model: BaseModel) -> str:
    """Return indented JSON with each list of numbers on one line, which keeps diffs short."""
    text = json.dumps(model.model_dump(mode="json"), indent=1)
    return re.sub(r"\[\n([-+.e\d,\s]+)\]", lambda numbers: f"[{' '.join(numbers[1].split())}]", text) + "\n"


def get_fold_directory(run_directory: Path, fold_number: int = 1) -> Path:
    """Return the directory of a classifier's fold, numbered from 1."""
    return run_directory / f"fold-{fold_number}"


def write_record(run_directory: Path, record: RunRecord) -> None:
    """Write `record` atomically to the record file of `run_directory`."""
    write_text(run_directory / RECORD_FILE, format_json(record))


def read_record(path: Path) -> AnomalyRecord | ClassificationRecord:
    """Read the record file at `path`, migrating an older format. Raise `InputError` if it is invalid."""
    text = _read_text(path)
    if _parse_json(path, text, _TaskField).task == "anomaly":
        return _parse_json(path, text, AnomalyRecord)
    return _parse_json(path, text, ClassificationRecord)


def scan_records(runs_directory: Path) -> tuple[dict[Path, AnomalyRecord | ClassificationRecord], list[str]]:
    """Return the records below `runs_directory` by run directory, and an error message for each unreadable one.

    Superseded and unfinished runs are skipped.
    """
    records = {}
    error_messages = []
    for path in sorted(runs_directory.rglob(RECORD_FILE)):
        if _is_inactive(path.parent.relative_to(runs_directory).parts):
            continue
        try:
            records[path.parent] = read_record(path)
        except (InputError, OSError) as error:
            error_messages.append(str(error))
    return records, error_messages


def _is_inactive(path_parts: tuple[str, ...]) -> bool:
    # A dataset or a row may be named "superseded" too: the last four parts are SUITE/DATASET/ROW/seed-N.
    is_superseded = SUPERSEDED_DIRECTORY in path_parts[:1] + path_parts[:-4]
    return is_superseded or any(
        part == LEGACY_STAGING_DIRECTORY or part.startswith(TEMPORARY_PREFIX) for part in path_parts
    )


def read_records(runs_directory: Path) -> dict[Path, AnomalyRecord | ClassificationRecord]:
    """Return the records below `runs_directory` by run directory. Raise `InputError` if one cannot be read."""
    records, error_messages = scan_records(runs_directory)
    raise_collected_errors(error_messages)
    return records
