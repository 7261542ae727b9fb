"""The compact tables that Markdown pages embed. `rows` is always a selection from `summarize_runs`."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from vadbench.leaderboard.evaluation.protocols import PRIMARY_PROTOCOL, PROTOCOLS
from vadbench.leaderboard.reports import cells
from vadbench.leaderboard.reports.dataframe import LOGGED_PREFIX, get_metric_column
from vadbench.leaderboard.reports.formats import EMPTY_CELL, NOT_RUN, TableColumns, TableRow, transpose_columns
from vadbench.leaderboard.reports.tables import HELD_OUT_PROTOCOL, pivot_protocols


def format_summary(rows: pd.DataFrame, logged_names: Sequence[str]) -> list[TableRow]:
    """Return the AUCs and the speed of each row, and the mean of each logged training value in `logged_names`."""
    columns = _format_name_columns(rows) | cells.format_auc_columns(rows) | cells.format_held_out_column(rows)
    columns["Frames/s"] = cells.format_speeds(rows)
    for name in logged_names:
        if LOGGED_PREFIX + name in rows:
            columns[f"`{name}`"] = cells.format_numbers(rows[LOGGED_PREFIX + name], ".2f")
        else:
            columns[f"`{name}`"] = [EMPTY_CELL] * len(rows)
    return transpose_columns(columns)


def format_headline(rows: pd.DataFrame, missing_datasets: Sequence[str]) -> list[TableRow]:
    """Return each row's AUC beside the published one, then a placeholder for each of `missing_datasets`."""
    cells_by_protocol = {
        protocol: cells.format_percentages(rows, get_metric_column("auc", protocol)) for protocol in PROTOCOLS
    }
    columns = {
        **_format_name_columns(rows),
        **cells.format_auc_columns(rows, has_paper_protocols=False),
        "AUC under the paper's protocol": [
            f"{cells_by_protocol[protocol][index]} ({protocol})" if protocol in PROTOCOLS else EMPTY_CELL
            for index, protocol in enumerate(rows["paper_protocol"])
        ],
        cells.DIFFERENCE_HEADING: cells.format_differences_to_best(rows, "anomaly"),
        **cells.format_held_out_column(rows),
        "Frames/s": cells.format_speeds(rows),
    }
    placeholder = dict.fromkeys(columns, EMPTY_CELL) | {"Method": "all", cells.PRIMARY_AUC_HEADING: NOT_RUN}
    return [*transpose_columns(columns), *(placeholder | {"Dataset": dataset} for dataset in missing_datasets)]


def format_overview(rows: pd.DataFrame, missing_datasets: Sequence[str]) -> list[TableRow]:
    """Return the AUC by label and dataset, best first on the last dataset, with the speed on that dataset."""
    datasets = rows["dataset"].unique().tolist()
    last_dataset = rows["dataset"].iloc[-1]
    rows = rows.assign(is_last_dataset=rows["dataset"] == last_dataset)
    rows = rows.sort_values(["is_last_dataset", "auc"], ascending=False).drop_duplicates(["label", "dataset"])
    labels = rows["label"].unique().tolist()
    rows_by_dataset = {
        dataset: rows[rows["dataset"] == dataset].set_index("label").reindex(labels) for dataset in datasets
    }
    columns = {
        "Method": labels,
        **{dataset: cells.format_percentages(rows_by_dataset[dataset], "auc") for dataset in datasets},
        **{dataset: [NOT_RUN] * len(labels) for dataset in missing_datasets},
        f"Frames/s on {last_dataset}": cells.format_speeds(rows_by_dataset[last_dataset]),
    }
    return transpose_columns(columns)


def format_kappa_overview(rows: pd.DataFrame) -> list[TableRow]:
    """Return each label's Kappa and mean class accuracy under `held-out`, and its Kappa under `paper`."""
    rows_by_protocol = pivot_protocols(rows)
    held_out_rows = rows_by_protocol[HELD_OUT_PROTOCOL]
    columns = {
        "Method": held_out_rows.index.tolist(),
        "Held-out Kappa": cells.format_kappas(held_out_rows),
        "Held-out mean class accuracy": cells.format_percentages(held_out_rows, "mean_class_accuracy"),
        "`paper` Kappa": cells.format_kappas(rows_by_protocol["paper"]),
    }
    return transpose_columns(columns)


def format_localization(rows: pd.DataFrame) -> list[TableRow]:
    """Return the localization metrics of each row."""
    return transpose_columns(_format_name_columns(rows) | cells.format_localization_columns(rows))


def format_video_aucs(rows: pd.DataFrame) -> list[TableRow]:
    """Return the AUC of each test video that has both classes, with one column for each label."""
    video_aucs = pd.DataFrame(
        [
            (dataset, video, label, auc)
            for dataset, label, records in zip(rows["dataset"], rows["label"], rows["records"], strict=True)
            for record in records
            for video, auc in record.metrics[PRIMARY_PROTOCOL].video_aucs.items()
        ],
        columns=["Dataset", "Video", "label", "auc"],
    )
    videos = video_aucs[["Dataset", "Video"]].drop_duplicates()
    columns = {"Dataset": videos["Dataset"].tolist(), "Video": videos["Video"].tolist()}
    for label in rows["label"].unique():
        by_video = video_aucs[video_aucs["label"] == label].groupby(["Dataset", "Video"])["auc"]
        statistics = videos.join(by_video.agg(auc="mean", auc_std="std"), on=["Dataset", "Video"])
        columns[label] = cells.format_percentages(statistics, "auc")
    return transpose_columns(columns)


def format_gap_decomposition(rows: pd.DataFrame, larger_rows: pd.DataFrame) -> list[TableRow]:
    """Split the gap to each published AUC into the protocol, a larger training recipe and an unexplained remainder.

    Each AUC is rounded first, so that the printed terms add up. Rows without a published AUC are omitted.

    Args:
        rows: The rows to explain.
        larger_rows: Rows of the same names and datasets that were trained with a larger recipe.
    """
    key = ["name", "dataset", "label_digest", "train_videos_digest"]
    # Outdated rows come last, so a current row is kept.
    larger_by_key = {
        tuple(row[column] for column in key): row for _, row in larger_rows.drop_duplicates(key).iterrows()
    }
    table_rows = []
    for _, row in rows[rows["published_auc"] != ""].iterrows():
        protocol = row["paper_protocol"] if row["paper_protocol"] in PROTOCOLS else PRIMARY_PROTOCOL
        metric = get_metric_column("auc", protocol)
        larger_row = larger_by_key.get(tuple(row[column] for column in key))
        primary_auc = _round_percentage(row["auc"])
        protocol_auc = _round_percentage(row[metric])
        final_auc = protocol_auc if larger_row is None else _round_percentage(larger_row[metric])
        table_rows.append(
            {
                "Dataset": row["dataset"],
                "Method": row["label"],
                cells.PRIMARY_AUC_HEADING: f"{primary_auc:.1f}",
                "Paper's protocol": f"{protocol_auc - primary_auc:+.1f} ({protocol})",
                "Larger recipe": NOT_RUN if larger_row is None else f"{final_auc - protocol_auc:+.1f}",
                "Unexplained": f"{round(float(row['published_auc']), 1) - final_auc:+.1f}",
                "Published": row["published_auc"],
                "All protocols": _format_protocol_range(row),
            }
        )
    return table_rows


def _format_protocol_range(row: "pd.Series[Any]") -> str:
    aucs = pd.Series({protocol: row[get_metric_column("auc", protocol)] for protocol in PROTOCOLS}, dtype=float)
    return f"{100 * aucs.min():.1f} to {100 * aucs.max():.1f} ({aucs.idxmax()})"


def _format_name_columns(rows: pd.DataFrame) -> TableColumns:
    return {"Dataset": rows["dataset"].tolist(), "Method": rows["label"].tolist()}


def _round_percentage(fraction: float) -> float:
    return round(100 * float(fraction), 1)
