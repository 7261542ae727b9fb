"""Formatting the numeric columns of `summarize_runs`. Each function returns one cell for each row."""

import math
from collections.abc import Iterable

import pandas as pd

from vadbench.leaderboard.evaluation.protocols import PRIMARY_PROTOCOL, PROTOCOLS
from vadbench.leaderboard.reports.dataframe import get_metric_column
from vadbench.leaderboard.reports.formats import EMPTY_CELL, TableColumns
from vadbench.leaderboard.reports.rankings import DIFFERENCE_COLUMNS

PRIMARY_AUC_HEADING = "AUC"
DIFFERENCE_HEADING = "Δ to best"
# The other datasets have no held-out subset: for example, every test video of Ped2 was inspected during development.
HELD_OUT_DATASETS = ("ucsd-ped1",)
LOCALIZATION_HEADINGS = {"pixel_auc": "Pixel AUC", "constant_map_auc": "Constant map", "rbdc": "RBDC", "tbdc": "TBDC"}


def format_numbers(values: Iterable[float], format_spec: str, missing_cell: str = EMPTY_CELL) -> list[str]:
    """Format each value, with `missing_cell` for NaN."""
    return [missing_cell if math.isnan(value) else format(value, format_spec) for value in values]


def format_mean_and_std(rows: pd.DataFrame, metric: str, format_spec: str, scale: float = 1) -> list[str]:
    """Format as "mean ± std", or as the mean alone for a single seed."""
    return [
        " ± ".join(format(scale * value, format_spec) for value in statistics if not math.isnan(value)) or EMPTY_CELL
        for statistics in zip(rows[metric].tolist(), rows[f"{metric}_std"].tolist(), strict=True)
    ]


def format_percentages(rows: pd.DataFrame, metric: str) -> list[str]:
    """Format the mean and standard deviation of a fraction in percent."""
    return format_mean_and_std(rows, metric, ".1f", scale=100)


def format_kappas(rows: pd.DataFrame) -> list[str]:
    """Format the mean and standard deviation of Cohen's Kappa."""
    return format_mean_and_std(rows, "kappa", ".3f")


def format_speeds(rows: pd.DataFrame) -> list[str]:
    """Format the median frames per second."""
    return format_numbers(rows["frames_per_second"].tolist(), ",.0f")


def format_primary_metric(value: float, task: str) -> str:
    """Format one AUC in percent, or one Kappa as it is."""
    return f"{100 * value:.1f}" if task == "anomaly" else f"{value:.3f}"


def format_intervals(rows: pd.DataFrame, task: str) -> list[str]:
    """Format the 95% confidence interval of the primary metric."""
    return [
        EMPTY_CELL if math.isnan(low) else _format_range(low, high, task)
        for low, high in zip(rows["low"].tolist(), rows["high"].tolist(), strict=True)
    ]


def format_differences(rows: pd.DataFrame, task: str) -> list[str]:
    """Format `DIFFERENCE_COLUMNS` as "difference (low to high)", followed by ≈ if the interval contains 0."""
    cells = []
    for difference, low, high in zip(*(rows[column].tolist() for column in DIFFERENCE_COLUMNS), strict=True):
        if math.isnan(difference):
            cells.append(EMPTY_CELL)
        else:
            mark = " ≈" if low <= 0 <= high else ""
            cells.append(f"{format_primary_metric(difference, task)} ({_format_range(low, high, task)}){mark}")
    return cells


def format_differences_to_best(rows: pd.DataFrame, task: str) -> list[str]:
    """Format the differences, with an empty cell for the best row itself."""
    cells = format_differences(rows, task)
    return [EMPTY_CELL if is_best else cell for cell, is_best in zip(cells, rows["is_best"].tolist(), strict=True)]


def format_auc_columns(rows: pd.DataFrame, has_paper_protocols: bool = True) -> TableColumns:
    """Return the primary AUC, the AUC under each protocol that the rows' papers report, and the published AUC."""
    columns = {PRIMARY_AUC_HEADING: format_percentages(rows, "auc")}
    paper_protocols = set(rows["paper_protocol"].tolist()) - {PRIMARY_PROTOCOL} if has_paper_protocols else set()
    for protocol in PROTOCOLS:
        if protocol in paper_protocols:
            columns[f"`{protocol}` AUC"] = format_percentages(rows, get_metric_column("auc", protocol))
    columns["Published"] = [value or EMPTY_CELL for value in rows["published_auc"].tolist()]
    return columns


def format_paper_protocol_aucs(rows: pd.DataFrame) -> list[str]:
    """Format the mean AUC under the protocol of each row's paper, followed by that protocol's name."""
    aucs = {protocol: rows[get_metric_column("auc", protocol)].tolist() for protocol in PROTOCOLS}
    return [
        f"{100 * aucs[protocol][index]:.1f} {protocol}" if protocol in PROTOCOLS else EMPTY_CELL
        for index, protocol in enumerate(rows["paper_protocol"].tolist())
    ]


def format_held_out_column(rows: pd.DataFrame) -> TableColumns:
    """Return the AUC on the even-numbered test videos, or no column if none of the rows' datasets holds them out."""
    is_held_out = [dataset in HELD_OUT_DATASETS for dataset in rows["dataset"].tolist()]
    if not any(is_held_out):
        return {}
    cells = zip(format_percentages(rows, "even_auc"), is_held_out, strict=True)
    return {"Held-out AUC": [cell if is_row_held_out else EMPTY_CELL for cell, is_row_held_out in cells]}


def format_localization_columns(rows: pd.DataFrame) -> TableColumns:
    """Return the localization metrics in percent."""
    return {heading: format_percentages(rows, metric) for metric, heading in LOCALIZATION_HEADINGS.items()}


def _format_range(low: float, high: float, task: str) -> str:
    return f"{format_primary_metric(low, task)} to {format_primary_metric(high, task)}"
