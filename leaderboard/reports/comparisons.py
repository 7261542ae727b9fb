"""The comparison table of a paper: its method and those that it compares with, as published and as run here."""

from collections.abc import Sequence

import pandas as pd

from vadbench.leaderboard.published import find_compared_methods, find_method_result
from vadbench.leaderboard.reports import cells, markdown
from vadbench.leaderboard.reports.formats import EMPTY_CELL, NOT_RUN, TableRow
from vadbench.leaderboard.reports.tables import HELD_OUT_PROTOCOL

UNKNOWN_CELL = "not known"
CLASSIFICATION_COLUMNS = {
    "Held-out class accuracy": (HELD_OUT_PROTOCOL, "mean_class_accuracy"),
    "Held-out Kappa": (HELD_OUT_PROTOCOL, "kappa"),
    "`paper` accuracy": ("paper", "accuracy"),
    "`paper` Kappa": ("paper", "kappa"),
}
LEGEND = f'"{UNKNOWN_CELL.capitalize()}" means that none of our sources gives a published value.'
ANOMALY_LEGEND = "Ours is the AUC under `standard`, followed by the AUC under the method's own protocol if it has one."


def format_comparison(rows: pd.DataFrame, paper: str, suites: Sequence[str], datasets: Sequence[str]) -> str:
    """Return the Markdown table of a paper in comparisons.csv, followed by the source of each published value.

    Args:
        rows: The current rows of `summarize_runs` on complete datasets with their default labels.
        paper: The name of the paper's method.
        suites: Where to look for each method's row, in order of preference. A cell names any suite but the first.
        datasets: The datasets of the columns, all of one task.
    """
    rows = rows[rows["suite"].isin(suites) & (rows["name"] == rows["row"])]
    rows = rows.sort_values("suite", key=lambda names: names.map(suites.index), kind="stable")
    is_classification = (rows["task"][rows["dataset"].isin(datasets)] == "classification").any()
    sources: list[str] = []
    table_rows = []
    methods = find_compared_methods(paper)
    for method in methods:
        table_row = {"Method": method["method"], "Row": method["row"] or EMPTY_CELL}
        for dataset in datasets:
            runs = rows[(rows["row"] == method["row"]) & (rows["dataset"] == dataset)]
            table_row[f"{dataset} published"] = _cite_result(method["method"], dataset, sources)
            if is_classification:
                table_row |= _format_classification_cells(runs, suites[0])
            else:
                table_row[f"{dataset} ours"] = _format_anomaly_cell(runs, suites[0])
        table_rows.append(table_row)
    remarks = [f"- {method['method']}: {method['remark']}" for method in methods if method["remark"]]
    paragraphs = [
        markdown.format_table(table_rows),
        LEGEND if is_classification else f"{ANOMALY_LEGEND} {LEGEND}",
        "\n".join(f"{number}. {markdown.escape_text(source)}" for number, source in enumerate(sources, start=1)),
        "\n".join(map(markdown.format_prose, remarks)),
    ]
    return "\n\n".join(filter(None, paragraphs))


def _cite_result(method: str, dataset: str, sources: list[str]) -> str:
    """Return the published value with the number of its source, which is appended to `sources` if it is new."""
    if (result := find_method_result(method, dataset)) is None:
        return UNKNOWN_CELL
    source = f"Source: {result['source']}. Protocol: {result['protocol'] or 'not stated'}."
    if source not in sources:
        sources.append(source)
    metric = "" if result["metric"] == "AUC" else f"{result['metric']} "
    return f"{metric}{result['value']} (note {sources.index(source) + 1})"


def _format_anomaly_cell(runs: pd.DataFrame, first_suite: str) -> str:
    if runs.empty:
        return NOT_RUN
    values = [cells.format_percentages(runs, "auc")[0], cells.format_paper_protocol_aucs(runs)[0]]
    return _append_suite("; ".join(value for value in values if value != EMPTY_CELL), runs, first_suite)


def _format_classification_cells(runs: pd.DataFrame, first_suite: str) -> TableRow:
    table_row = dict.fromkeys(CLASSIFICATION_COLUMNS, NOT_RUN)
    for heading, (protocol, metric) in CLASSIFICATION_COLUMNS.items():
        protocol_runs = runs[runs["protocol"] == protocol]
        if not protocol_runs.empty:
            is_kappa = metric == "kappa"
            values = cells.format_kappas(protocol_runs) if is_kappa else cells.format_percentages(protocol_runs, metric)
            table_row[heading] = _append_suite(values[0], protocol_runs, first_suite)
    return table_row


def _append_suite(cell: str, runs: pd.DataFrame, first_suite: str) -> str:
    suite = runs["suite"].iloc[0]
    return cell if suite == first_suite else f"{cell} ({suite} suite)"
