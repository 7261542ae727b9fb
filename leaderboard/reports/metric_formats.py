"""How each metric is headed, scaled and ranked in a table."""

from typing import Literal, NamedTuple

import pandas as pd

from vadbench.leaderboard.evaluation.protocols import PRIMARY_PROTOCOL
from vadbench.leaderboard.reports import cells
from vadbench.leaderboard.reports.dataframe import FRAME_METRICS, get_metric_column

PERCENT_SCALE = 100


class MetricFormat(NamedTuple):
    """The presentation of one metric.

    Attributes:
        heading: The column heading.
        task: The task that has the metric, or None for both.
        best: Whether the maximum or the minimum is best. None for a control, which is not ranked.
        scale: The factor from the stored value to the printed one.
        format_spec: The format of the scaled value.
    """

    heading: str
    task: str | None
    best: Literal["max", "min"] | None = "max"
    scale: float = PERCENT_SCALE
    format_spec: str = ".1f"


MODEL_SIZE_FORMATS = {
    metric: MetricFormat(heading, None, best="min", scale=scale, format_spec=",.3f")
    for metric, heading, scale in (
        ("parameter_count", "Parameters (M)", 1e-6),
        ("buffer_value_count", "Buffer values (M)", 1e-6),
        ("flops_per_frame", "GFLOPs/frame", 1e-9),
        ("detector_parameter_count", "Detector parameters (M)", 1e-6),
        ("detector_flops_per_frame", "Detector GFLOPs/frame", 1e-9),
    )
}
METRIC_FORMATS = {
    "auc": MetricFormat("AUC", "anomaly"),
    "macro_auc": MetricFormat("Macro AUC", "anomaly"),
    "padded_macro_auc": MetricFormat("Padded macro AUC", "anomaly"),
    "video_mean_auc": MetricFormat("Video-mean AUC", "anomaly", best=None),
    "ap": MetricFormat("AP", "anomaly"),
    "eer": MetricFormat("EER", "anomaly", best="min"),
    "pixel_auc": MetricFormat("Pixel AUC", "anomaly"),
    "rbdc": MetricFormat("RBDC", "anomaly"),
    "tbdc": MetricFormat("TBDC", "anomaly"),
    "kappa": MetricFormat("Kappa", "classification", scale=1, format_spec=".3f"),
    "accuracy": MetricFormat("Accuracy", "classification"),
    "mean_class_accuracy": MetricFormat("Class accuracy", "classification"),
    "frames_per_second": MetricFormat("Frames/s", None, scale=1, format_spec=",.0f"),
    **MODEL_SIZE_FORMATS,
}
FURTHER_METRICS = ("padded_macro_auc", "video_mean_auc", *MODEL_SIZE_FORMATS)


def get_protocol_column(metric: str, protocol: str) -> str:
    """Return the column of `summarize_runs` for any metric. Only the frame metrics depend on `protocol`."""
    return get_metric_column(metric, protocol) if metric in FRAME_METRICS else metric


def has_metric(rows: pd.DataFrame, metric: str, protocol: str = PRIMARY_PROTOCOL) -> bool:
    """Return True if at least one row has a value of `metric`."""
    column = get_protocol_column(metric, protocol)
    return column in rows and bool(rows[column].notna().any())


def format_metric(rows: pd.DataFrame, metric: str, protocol: str = PRIMARY_PROTOCOL) -> list[str]:
    """Format the metric of each row, with its standard deviation if it has one."""
    metric_format = METRIC_FORMATS[metric]
    column = get_protocol_column(metric, protocol)
    if f"{column}_std" in rows:
        return cells.format_mean_and_std(rows, column, metric_format.format_spec, metric_format.scale)
    return cells.format_numbers(rows[column] * metric_format.scale, metric_format.format_spec)


def find_best_values(rows: pd.DataFrame, metric: str, protocol: str) -> list[bool]:
    """Return whether each row has the best mean. Means that are printed alike are tied."""
    metric_format = METRIC_FORMATS[metric]
    values = (rows[get_protocol_column(metric, protocol)] * metric_format.scale).dropna()
    if metric_format.best is None or values.empty:
        return [False] * len(rows)
    best_text = format(values.agg(metric_format.best), metric_format.format_spec)
    return [index in values and format(values[index], metric_format.format_spec) == best_text for index in rows.index]
