"""The regression check: a comparison of new runs' metrics with committed baselines, in both directions."""

import operator
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, Field, FiniteFloat

from vadbench.errors import InputError
from vadbench.filesystem import write_text
from vadbench.leaderboard.records import AnomalyRecord, ClassificationRecord, RunRecord, format_json, read_json
from vadbench.leaderboard.reports import markdown
from vadbench.leaderboard.reports.formats import EMPTY_CELL

SEEDS = (0, 1, 2)
STANDARD_DEVIATION_COUNT = 3
STORED_DECIMAL_COUNT = 5
LOCALIZATION_METRICS = {"pixel_auc": "Pixel AUC", "rbdc": "RBDC", "tbdc": "TBDC"}  # field name to display name

SeedValues = Annotated[list[FiniteFloat], Field(min_length=len(SEEDS), max_length=len(SEEDS))]


class ToleranceLimits(NamedTuple):
    deterministic: float  # the tolerance of a row whose seeds all give the same value
    minimum: float  # three seeds can underestimate the standard deviation
    maximum: float


TOLERANCE_LIMITS = {
    "AUC": ToleranceLimits(0.005, 0.01, 0.02),
    "Kappa": ToleranceLimits(0.01, 0.02, 0.03),
    "Pixel AUC": ToleranceLimits(0.01, 0.015, 0.02),
    # These count a few regions and tracks, so they change in larger steps.
    "RBDC": ToleranceLimits(0.01, 0.02, 0.03),
    "TBDC": ToleranceLimits(0.02, 0.03, 0.05),
}


class RowKey(NamedTuple):
    dataset: str
    row: str
    protocol: str

    @classmethod
    def from_record(cls, record: RunRecord) -> "RowKey":
        protocol, _ = record.primary_metric
        return cls(record.dataset.name, record.row, protocol)


def _validate_localization_metric(metric: str) -> str:
    if metric not in LOCALIZATION_METRICS.values():
        raise ValueError(f"unknown localisation metric {metric!r}")
    return metric


class LocalizationBaseline(BaseModel):
    masked_video_count: int
    values: dict[Annotated[str, AfterValidator(_validate_localization_metric)], SeedValues]


class Baseline(BaseModel):
    dataset: str
    row: str
    protocol: str
    metric: Literal["AUC", "Kappa"]
    values: SeedValues
    localization: LocalizationBaseline | None = None  # None without masks or maps, and in files of version 0.3.0
    videos: dict[str, int]  # the frame count of each training video
    label_digest: str
    pixel_digest: str
    data_options: dict[str, Any] = Field({}, exclude_if=operator.not_)
    trainer_options: dict[str, Any] = Field({}, exclude_if=operator.not_)

    @property
    def key(self) -> RowKey:
        return RowKey(self.dataset, self.row, self.protocol)


class BaselineFile(BaseModel):
    format_version: Literal[1] = 1
    baselines: list[Baseline]


class Status(StrEnum):
    PASSED = "holds"
    DECREASED = "fell"
    INCREASED = "rose"
    MISSING_RUN = "its run is missing"
    MISSING_BASELINE = "it has no baseline"
    MISSING_METRIC = "its run has no such metric"
    DATASET_MISMATCH = "its videos or labels are not the baseline's"
    OPTION_MISMATCH = "its data or trainer options are not the baseline's"


@dataclass(frozen=True)
class RegressionResult:
    """The comparison of one metric of one row. Both values are means over the first `seed_count` seeds."""

    key: RowKey
    metric: str
    status: Status
    baseline_value: float | None = None
    new_value: float | None = None
    tolerance: float | None = None
    seed_count: int = 1
    notes: tuple[str, ...] = ()

    @property
    def is_outside_tolerance(self) -> bool:
        return self.status in (Status.DECREASED, Status.INCREASED)


def read_baselines(path: Path) -> list[Baseline]:
    return read_json(path, BaselineFile).baselines


def write_baselines(path: Path, baselines: Iterable[Baseline]) -> None:
    write_text(path, format_json(BaselineFile(baselines=sorted(baselines, key=lambda baseline: baseline.key))))


def create_baselines(records: Iterable[RunRecord]) -> list[Baseline]:
    """Return a baseline for each row in `records`, which must have one run for each of `SEEDS`."""
    return [_create_baseline(key, row_records) for key, row_records in _group_by_row(records).items()]


def compute_tolerance(metric: str, seed_values: Sequence[float]) -> float:
    """Return by how much `metric` may move. Other hardware rounds differently, which acts like another seed."""
    limits = TOLERANCE_LIMITS[metric]
    standard_deviation = statistics.stdev(seed_values)
    if standard_deviation == 0:
        return limits.deterministic
    return min(max(STANDARD_DEVIATION_COUNT * standard_deviation, limits.minimum), limits.maximum)


def compare_to_baselines(baselines: Iterable[Baseline], records: Iterable[RunRecord]) -> list[RegressionResult]:
    """Return a result for each metric of each row.

    A metric passes if seed 0 is within the tolerance of the baseline's seed 0. If it is not, and `records` has the
    metric for all of `SEEDS`, their mean is compared with the baseline's mean instead.
    """
    baselines_by_row = {baseline.key: baseline for baseline in baselines}
    records_by_row = _group_by_row(records)
    results = []
    for key in sorted(baselines_by_row.keys() | records_by_row.keys()):
        results += _compare_row(key, baselines_by_row.get(key), records_by_row.get(key, []))
    return results


def format_results(results: Iterable[RegressionResult]) -> str:
    """Format `results` as a Markdown table."""
    return markdown.format_table([_format_cells(result) for result in results])


def _group_by_row(records: Iterable[RunRecord]) -> dict[RowKey, list[RunRecord]]:
    """Return each row's records, in the order of their seeds."""
    records_by_row = defaultdict(list)
    for record in sorted(records, key=lambda record: record.seed):
        records_by_row[RowKey.from_record(record)].append(record)
    return records_by_row


def _get_primary_metric_name(record: RunRecord) -> Literal["AUC", "Kappa"]:
    return "Kappa" if isinstance(record, ClassificationRecord) else "AUC"


def _get_masked_video_count(record: RunRecord) -> int:
    return (record.masked_videos or 0) if isinstance(record, AnomalyRecord) else 0


def _collect_metric_values(records: Sequence[RunRecord]) -> dict[str, list[float]]:
    """Return the values of each metric, from those of `records` that have it."""
    values: dict[str, list[float]] = defaultdict(list)
    for record in records:
        _, primary_value = record.primary_metric
        values[_get_primary_metric_name(record)].append(primary_value)
        if not isinstance(record, AnomalyRecord) or record.localisation is None:
            continue
        for field_name, metric in LOCALIZATION_METRICS.items():
            if (value := getattr(record.localisation, field_name)) is not None:
                values[metric].append(value)
    return values


def _create_baseline(key: RowKey, records: Sequence[RunRecord]) -> Baseline:
    seeds = tuple(record.seed for record in records)
    if seeds != SEEDS:
        raise InputError(f"a baseline needs the seeds {SEEDS}, but {' '.join(key)} has {seeds}")
    values = {}
    for metric, seed_values in _collect_metric_values(records).items():
        if len(seed_values) < len(SEEDS):
            raise InputError(f"{' '.join(key)} has {metric} for only {len(seed_values)} of {len(SEEDS)} seeds")
        values[metric] = [round(value, STORED_DECIMAL_COUNT) for value in seed_values]
    first_record = records[0]
    primary_metric = _get_primary_metric_name(first_record)
    primary_values = values.pop(primary_metric)
    localization = None
    if values:
        localization = LocalizationBaseline(masked_video_count=_get_masked_video_count(first_record), values=values)
    return Baseline(
        **key._asdict(),
        metric=primary_metric,
        values=primary_values,
        localization=localization,
        videos=first_record.dataset.train_videos,
        label_digest=first_record.dataset.label_digest,
        pixel_digest=first_record.dataset.pixel_digest,
        data_options=first_record.data_options,
        trainer_options=first_record.trainer_options,
    )


def _compare_row(key: RowKey, baseline: Baseline | None, records: Sequence[RunRecord]) -> list[RegressionResult]:
    new_values = _collect_metric_values(records)
    if baseline is None:
        metric = _get_primary_metric_name(records[0])
        return [RegressionResult(key, metric, Status.MISSING_BASELINE, new_value=new_values[metric][0])]
    if not records:
        return [RegressionResult(key, baseline.metric, Status.MISSING_RUN, baseline.values[0])]
    dataset = records[0].dataset
    primary_result = _compare_metric(key, baseline.metric, baseline.values, new_values.get(baseline.metric, []))
    if dataset.train_videos != baseline.videos or dataset.label_digest != baseline.label_digest:
        return [replace(primary_result, status=Status.DATASET_MISMATCH)]
    if (records[0].data_options, records[0].trainer_options) != (baseline.data_options, baseline.trainer_options):
        return [replace(primary_result, status=Status.OPTION_MISMATCH)]

    notes = []
    if dataset.pixel_digest != baseline.pixel_digest:
        notes.append("another encoding of the videos")
    localization_results = []
    masked_video_count = _get_masked_video_count(records[0])
    if baseline.localization is None:
        if baseline.metric == "AUC":
            notes.append("localisation is not checked: the baseline has none")
    elif masked_video_count != baseline.localization.masked_video_count:
        notes.append(
            f"localisation is not checked: {masked_video_count} videos have masks, "
            f"and {baseline.localization.masked_video_count} in the baseline"
        )
    else:
        localization_results = [
            _compare_metric(key, metric, seed_values, new_values.get(metric, []))
            for metric, seed_values in baseline.localization.values.items()
        ]
    return [replace(primary_result, notes=tuple(notes)), *localization_results]


def _compare_metric(
    key: RowKey, metric: str, baseline_values: Sequence[float], new_values: Sequence[float]
) -> RegressionResult:
    if not new_values:
        return RegressionResult(key, metric, Status.MISSING_METRIC, baseline_values[0])
    tolerance = compute_tolerance(metric, baseline_values)
    use_all_seeds = abs(new_values[0] - baseline_values[0]) > tolerance and len(new_values) == len(SEEDS)
    seed_count = len(SEEDS) if use_all_seeds else 1
    baseline_value = statistics.fmean(baseline_values[:seed_count])
    new_value = statistics.fmean(new_values[:seed_count])
    if abs(new_value - baseline_value) <= tolerance:
        status = Status.PASSED
    elif new_value < baseline_value:
        status = Status.DECREASED
    else:
        status = Status.INCREASED
    return RegressionResult(key, metric, status, baseline_value, new_value, tolerance, seed_count)


def _format_cells(result: RegressionResult) -> dict[str, str]:
    values = {"Old": result.baseline_value, "New": result.new_value, "Tolerance": result.tolerance}
    outcome = str(result.status) if result.status is Status.PASSED else f"FAILS: {result.status}"
    return {
        "Dataset": result.key.dataset,
        "Method": result.key.row,
        "Protocol": result.key.protocol,
        "Metric": result.metric,
        **{name: EMPTY_CELL if value is None else f"{value:.3f}" for name, value in values.items()},
        "Seeds": str(result.seed_count),
        "Result": f"{outcome} ({'; '.join(result.notes)})" if result.notes else outcome,
    }
