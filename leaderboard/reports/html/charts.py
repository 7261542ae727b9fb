"""The geometry of the HTML page's charts, in SVG coordinates: 0 to 100 on both axes, with y pointing down."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vadbench.leaderboard.evaluation.frame_metrics import find_segments
from vadbench.leaderboard.evaluation.protocols import PRIMARY_PROTOCOL, PROTOCOLS, ScoreArray
from vadbench.leaderboard.records import AnomalyRecord

MAX_POINT_COUNT = 400  # of one polyline


class Tick(NamedTuple):
    """A grid line."""

    position: float
    label: str


class Point(NamedTuple):
    """A marker's center."""

    x: float
    y: float


class Span(NamedTuple):
    """A shaded range of frames."""

    left: float
    width: float


class Series(NamedTuple):
    """One leaderboard row in a chart: a polyline, a marker or neither."""

    label: str
    points: str = ""
    marker: Point | None = None


class Chart(NamedTuple):
    """A chart with axes."""

    x_title: str
    y_title: str
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    series: list[Series]


class ScoreCurve(NamedTuple):
    """The scores of one video, and its anomalous frames."""

    video: str
    points: str
    anomalous_spans: list[Span]


def build_roc_chart(labels: Sequence[str], row_records: Sequence[Sequence[AnomalyRecord]]) -> Chart:
    """Return the ROC curve of each row, averaged over the records of its seeds."""
    series = []
    for label, records in zip(labels, row_records, strict=True):
        true_positive_rates = np.mean([record.metrics[PRIMARY_PROTOCOL].roc for record in records], axis=0)
        series.append(Series(label, points="0,100 " + _format_points(true_positive_rates, 0, 1)))
    x_ticks = [Tick(position, f"{position / 100:g}") for position in np.arange(0.0, 101, 20).tolist()]
    y_ticks = [Tick(100 - tick.position, tick.label) for tick in x_ticks]
    return Chart("False positive rate", "True positive rate", x_ticks, y_ticks, series)


def build_speed_chart(labels: Sequence[str], aucs: Sequence[float], frame_rates: Sequence[float]) -> Chart | None:
    """Return the AUC against the frames per second, on a logarithmic axis. None if no frame rate is finite."""
    log_rates = [math.log10(frame_rate) for frame_rate in frame_rates]
    if not (finite_log_rates := [log_rate for log_rate in log_rates if math.isfinite(log_rate)]):
        return None
    min_exponent = math.floor(min(finite_log_rates))
    max_exponent = math.floor(max(finite_log_rates)) + 1
    min_auc_tenths = min(math.floor(10 * min(aucs)), 9)

    def compute_x(log_rate: float) -> float:
        return round(100 * (log_rate - min_exponent) / (max_exponent - min_exponent), 1)

    def compute_y(auc: float) -> float:
        return round(100 * (10 - 10 * auc) / (10 - min_auc_tenths), 1)

    return Chart(
        x_title="Frames/s",
        y_title="AUC",
        x_ticks=[Tick(compute_x(power), f"{10.0**power:,g}") for power in range(min_exponent, max_exponent + 1)],
        y_ticks=[Tick(compute_y(tenths / 10), str(10 * tenths)) for tenths in range(min_auc_tenths, 11)],
        series=[
            Series(label, marker=Point(compute_x(log_rate), compute_y(auc)) if math.isfinite(log_rate) else None)
            for label, log_rate, auc in zip(labels, log_rates, aucs, strict=True)
        ],
    )


def build_score_curves(
    raw_scores: Mapping[str, ScoreArray], labels: Mapping[str, NDArray[np.bool_]]
) -> list[ScoreCurve]:
    """Return each video's scores under the primary protocol, all on one scale."""
    scores = {video: PROTOCOLS[PRIMARY_PROTOCOL](video_scores) for video, video_scores in raw_scores.items()}
    pooled_scores = np.concatenate(list(scores.values()))
    min_score = pooled_scores.min()
    max_score = pooled_scores.max()
    return [
        ScoreCurve(video, _format_points(video_scores, min_score, max_score), _find_anomalous_spans(labels[video]))
        for video, video_scores in scores.items()
    ]


def _format_points(values: ScoreArray, min_value: float, max_value: float) -> str:
    """Return the `points` attribute of a polyline. More than `MAX_POINT_COUNT` values are max-pooled."""
    bin_starts = np.arange(0, len(values), math.ceil(len(values) / MAX_POINT_COUNT))
    x = 100 * bin_starts / max(int(bin_starts[-1]), 1)
    y = 100 - 100 * (np.maximum.reduceat(values, bin_starts) - min_value) / (max_value - min_value or 1)
    coordinates = np.column_stack([x, y]).round(1).ravel().tolist()
    # One formatting operation for the entire curve is several times faster than one for each point.
    return ("%g,%g " * len(bin_starts) % tuple(coordinates)).rstrip()


def _find_anomalous_spans(labels: NDArray[np.bool_]) -> list[Span]:
    segments = find_segments(labels) * 100 / len(labels)
    return [Span(left=round(start, 2), width=round(end - start, 2)) for start, end in segments.tolist()]
