"""The leaderboard as CSV. Metrics are fractions, and the column names are a stable interface."""

from collections.abc import Iterable
from itertools import chain

import pandas as pd

from vadbench.leaderboard.evaluation.prediction_files.scores import format_csv
from vadbench.leaderboard.evaluation.protocols import PRIMARY_PROTOCOL, PROTOCOLS
from vadbench.leaderboard.reports.cells import format_numbers
from vadbench.leaderboard.reports.dataframe import (
    CLASSIFICATION_METRICS,
    FRAME_METRICS,
    LOCALIZATION_METRICS,
    get_metric_column,
)
from vadbench.leaderboard.reports.formats import TableColumns, TableRow, transpose_columns
from vadbench.leaderboard.reports.rankings import DIFFERENCE_COLUMNS

METRIC_FORMAT = ".5f"
LOCALIZATION_PROTOCOL = "raw"


def format_csv_files(rows: pd.DataFrame) -> dict[str, str]:
    """Return the CSV content of each task in the result of `summarize_runs`, by file name."""
    files = {}
    anomaly_rows = rows[rows["task"] == "anomaly"]
    if not anomaly_rows.empty:
        tables = [transpose_columns(_format_anomaly_columns(anomaly_rows, protocol)) for protocol in PROTOCOLS]
        # The lines of one row are adjacent, one for each protocol.
        files["leaderboard.csv"] = _format_file(list(chain.from_iterable(zip(*tables, strict=True))))
    classification_rows = rows[rows["task"] == "classification"]
    if not classification_rows.empty:
        columns = _format_common_columns(classification_rows, {metric: metric for metric in CLASSIFICATION_METRICS})
        columns |= _format_interval_columns(classification_rows)
        files["leaderboard-crowd.csv"] = _format_file(transpose_columns(columns))
    return files


def _format_file(table_rows: list[TableRow]) -> str:
    return format_csv(list(table_rows[0]), (table_row.values() for table_row in table_rows))


def _format_anomaly_columns(rows: pd.DataFrame, protocol: str) -> TableColumns:
    columns = _format_common_columns(rows, {metric: get_metric_column(metric, protocol) for metric in FRAME_METRICS})
    columns["protocol"] = [protocol] * len(rows)
    columns["macro_videos"] = [str(records[0].metrics[PRIMARY_PROTOCOL].macro_videos) for records in rows["records"]]
    columns["published_auc"] = [
        f"{float(published_auc) / 100:.4f}" if published_auc and paper_protocol == protocol else ""
        for published_auc, paper_protocol in zip(rows["published_auc"], rows["paper_protocol"], strict=True)
    ]
    intervals = _format_interval_columns(rows)
    localization = _format_statistics(rows, {metric: metric for metric in LOCALIZATION_METRICS})
    columns |= intervals if protocol == PRIMARY_PROTOCOL else _create_empty_columns(intervals, len(rows))
    columns |= localization if protocol == LOCALIZATION_PROTOCOL else _create_empty_columns(localization, len(rows))
    return columns


def _format_common_columns(rows: pd.DataFrame, metric_columns: dict[str, str]) -> TableColumns:
    return {
        "suite": rows["suite"].tolist(),
        "dataset": rows["dataset_label"].tolist(),
        "method": rows["label"].tolist(),
        "protocol": rows["protocol"].tolist(),
        "seeds": format_numbers(rows["seed_count"].tolist(), "d"),
        **_format_statistics(rows, metric_columns),
        "frames_per_second": format_numbers(rows["frames_per_second"].tolist(), ".0f", missing_cell=""),
        "label_digest": rows["label_digest"].tolist(),
        "pixel_digest": rows["pixel_digest"].tolist(),
    }


def _format_statistics(rows: pd.DataFrame, metric_columns: dict[str, str]) -> TableColumns:
    """Return the mean and standard deviation. `metric_columns` maps a CSV column to a column of `rows`."""
    return {
        heading + suffix: format_numbers(rows[column + suffix].tolist(), METRIC_FORMAT, missing_cell="")
        for heading, column in metric_columns.items()
        for suffix in ("", "_std")
    }


def _format_interval_columns(rows: pd.DataFrame) -> TableColumns:
    return {
        column: format_numbers(rows[column].tolist(), METRIC_FORMAT, missing_cell="")
        for column in ("low", "high", *DIFFERENCE_COLUMNS)
    }


def _create_empty_columns(headings: Iterable[str], row_count: int) -> TableColumns:
    return {heading: [""] * row_count for heading in headings}
