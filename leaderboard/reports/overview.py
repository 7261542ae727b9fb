"""The first table of the leaderboard: methods by datasets, with the published AUCs beside the measured ones."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from vadbench.leaderboard.published import find_row_result
from vadbench.leaderboard.records import EXTERNAL_SUITE
from vadbench.leaderboard.reports import cells, selection
from vadbench.leaderboard.reports.formats import EMPTY_CELL, NOT_RUN, FormattedTable, TableColumns, transpose_columns
from vadbench.leaderboard.reports.sweeps import SELECTION_NOTE
from vadbench.leaderboard.reports.tables import HELD_OUT_PROTOCOL

TITLE = "Overview"
LINE_KEY = ["suite", "task", "label"]
TASK_NOTES = {
    "anomaly": "AUC is the frame-level AUC in percent under the `standard` protocol",
    "classification": "Kappa is Cohen's Kappa under the protocol that its heading names",
}
PUBLISHED_NOTE = (
    "A published AUC is comparable only with the value in parentheses, which is ours under the paper's protocol. "
    "The tables of published results give the sources"
)
SCOPE_NOTE = "Values are the mean ± standard deviation over seeds. The other tables add variants, ablations and metrics"


def format_overview_table(all_rows: pd.DataFrame, suite_datasets: selection.SuiteDatasets) -> FormattedTable:
    """Return one line for each method of each suite, and one column for each dataset, whether it has runs or not."""
    rows = _select_rows(all_rows)
    suites = selection.rank_suites(rows)
    lines = _order_lines(rows, suites)
    tasks = set(lines["task"])
    dataset_tasks = dict(zip(rows["dataset_heading"], rows["task"], strict=True))
    dataset_tasks |= {
        dataset: task
        for dataset, task in selection.find_suite_datasets(all_rows, suites, suite_datasets).items()
        if task in tasks and dataset not in dataset_tasks
    }
    columns = {"Method": lines["label"].tolist()}
    if len(suites) > 1:
        columns["Suite"] = lines["suite"].tolist()
    for heading, task in sorted(dataset_tasks.items(), key=lambda item: item[1]):
        columns |= _format_dataset_columns(heading, task, rows, lines)
    notes = [note for task, note in TASK_NOTES.items() if task in tasks]
    if any(heading.endswith(" published") for heading in columns):
        notes.append(PUBLISHED_NOTE)
    if (rows["sweep_row"] != "").any():
        notes.append(SELECTION_NOTE)
    return FormattedTable(TITLE, transpose_columns(columns), [*notes, SCOPE_NOTE])


def _select_rows(all_rows: pd.DataFrame) -> pd.DataFrame:
    rows = selection.select_current_rows(all_rows)
    rows = selection.exclude_if_possible(rows, rows["is_partial"])
    rows = selection.exclude_if_possible(rows, rows["suite"].isin(selection.VARIANT_SUITES))
    if (rows["protocol"] == HELD_OUT_PROTOCOL).any():
        rows = rows[(rows["task"] == "anomaly") | (rows["protocol"] == HELD_OUT_PROTOCOL)]
    rows = selection.assign_dataset_headings(selection.exclude_variants(rows))
    # An external entry is in every suite's table, and needs only one line here.
    rows = rows.assign(suite=rows["suite"].mask(rows["is_external"], EXTERNAL_SUITE))
    return rows.drop_duplicates([*LINE_KEY, "dataset_heading"])


def _order_lines(rows: pd.DataFrame, suites: list[str]) -> pd.DataFrame:
    """Order by suite and task, then by the mean primary metric over the datasets."""
    lines = rows.groupby(LINE_KEY, as_index=False).agg(
        row=("row", "first"), is_external=("is_external", "first"), primary_metric=("primary_metric", "mean")
    )
    lines["suite_rank"] = lines["suite"].map(suites.index)
    return lines.sort_values(["suite_rank", "task", "primary_metric"], ascending=[True, True, False])


def _format_dataset_columns(heading: str, task: str, rows: pd.DataFrame, lines: pd.DataFrame) -> TableColumns:
    dataset_rows = rows[rows["dataset_heading"] == heading]
    values = lines[LINE_KEY].merge(dataset_rows, on=LINE_KEY, how="left")
    if task == "anomaly":
        metric_heading = f"{heading} AUC"
        metric_cells = cells.format_percentages(values, "auc")
    else:
        metric_heading = f"{heading} Kappa ({rows['protocol'][rows['task'] == task].iloc[0]})"
        metric_cells = cells.format_kappas(values)
    columns = {
        metric_heading: [
            NOT_RUN if cell == EMPTY_CELL and line_task == task else cell
            for cell, line_task in zip(metric_cells, lines["task"], strict=True)
        ]
    }
    published_cells = [
        _format_published_cell(heading, line, published_auc, comparable_cell)
        for line, published_auc, comparable_cell in zip(
            lines.to_dict("records"), values["published_auc"], cells.format_paper_protocol_aucs(values), strict=True
        )
    ]
    if task == "anomaly" and set(published_cells) != {EMPTY_CELL}:
        columns[f"{heading} published"] = published_cells
    return columns


def _format_published_cell(dataset: str, line: Mapping[Any, Any], published_auc: Any, comparable_cell: str) -> str:
    if pd.isna(published_auc):  # the line has no run on this dataset
        result = None if line["is_external"] else find_row_result(line["row"], dataset)
        return result["value"] if result else EMPTY_CELL
    if published_auc and comparable_cell != EMPTY_CELL:
        return f"{published_auc} (ours: {comparable_cell})"
    return published_auc or EMPTY_CELL
