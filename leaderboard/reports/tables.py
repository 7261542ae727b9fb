"""The tables of the leaderboard, for both tasks. `rows` is always a selection from `summarize_runs`."""

from collections import defaultdict
from collections.abc import Iterable

import pandas as pd

from vadbench.datamodules.datasets.crowd_splits import CROWD_PROTOCOLS
from vadbench.leaderboard.evaluation.protocols import PRIMARY_PROTOCOL
from vadbench.leaderboard.published import find_published_results
from vadbench.leaderboard.records import RunRecord
from vadbench.leaderboard.reports import cells, notes
from vadbench.leaderboard.reports.dataframe import CLASSIFICATION_METRICS
from vadbench.leaderboard.reports.formats import EMPTY_CELL, NOT_RUN, FormattedTable, TableRow, transpose_columns
from vadbench.leaderboard.reports.metric_formats import FURTHER_METRICS, METRIC_FORMATS, format_metric, has_metric
from vadbench.leaderboard.reports.rankings import DIFFERENCE_COLUMNS, Ranking, compute_differences
from vadbench.leaderboard.reports.scene_tables import build_scene_rows
from vadbench.leaderboard.run_directory import format_row_directory_name

HELD_OUT_PROTOCOL = "held-out"
PIVOTED_COLUMNS = [
    *("label", "protocol", "low", "high", "is_best", *DIFFERENCE_COLUMNS),
    *(metric + suffix for metric in CLASSIFICATION_METRICS for suffix in ("", "_std")),
]


def format_ranking(ranking: Ranking) -> list[FormattedTable]:
    """Return the AUC or Kappa table of `ranking`, followed by each further table for which it has values."""
    if ranking.task == "classification":
        rows = sort_held_out_first(ranking.rows)
        further_table = _format_further_table(ranking.title, rows[rows["protocol"] == rows["protocol"].iloc[0]])
        return [format_kappa_table(ranking.title, rows), *filter(None, [further_table])]
    optional_tables = [
        _format_further_table(ranking.title, ranking.rows),
        _format_scene_table(ranking),
        _format_localization_table(ranking),
    ]
    return [_format_auc_table(ranking), *filter(None, optional_tables)]


def sort_held_out_first(rows: pd.DataFrame) -> pd.DataFrame:
    """Move the rows of the `held-out` protocol to the front, and keep the order otherwise."""
    return rows.sort_values("protocol", key=lambda protocols: protocols != HELD_OUT_PROTOCOL, kind="stable")


def pivot_protocols(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return each protocol's classification rows, all indexed by the same labels, with NaN for a missing row."""
    labels = rows["label"].unique()
    rows = rows[PIVOTED_COLUMNS].drop_duplicates(["label", "protocol"]).set_index("label")
    return {protocol: rows[rows["protocol"] == protocol].reindex(labels) for protocol in CROWD_PROTOCOLS}


def format_kappa_table(title: str, rows: pd.DataFrame) -> FormattedTable:
    """Return one table row for each label, in the order of `rows`, with the protocols side by side."""
    seed_counts: dict[str, list[int]] = defaultdict(list)
    records: dict[str, list[RunRecord]] = defaultdict(list)
    for label, seed_records in zip(rows["label"].tolist(), rows["records"].tolist(), strict=True):
        seed_counts[label].append(len(seed_records))
        records[label] += seed_records
    columns = {
        "Method": list(records),
        "Seeds": ["/".join(map(str, dict.fromkeys(counts))) for counts in seed_counts.values()],
    }
    for protocol, protocol_rows in pivot_protocols(rows).items():
        prefix = "Held-out" if protocol == HELD_OUT_PROTOCOL else f"`{protocol}`"
        columns[f"{prefix} accuracy"] = cells.format_percentages(protocol_rows, "accuracy")
        columns[f"{prefix} class accuracy"] = cells.format_percentages(protocol_rows, "mean_class_accuracy")
        columns[f"{prefix} Kappa"] = cells.format_kappas(protocol_rows)
        if protocol == HELD_OUT_PROTOCOL:
            columns["95% interval"] = cells.format_intervals(protocol_rows, "classification")
            columns[cells.DIFFERENCE_HEADING] = cells.format_differences_to_best(protocol_rows, "classification")
    columns["Frames/s"] = cells.format_speeds(rows[["label", "frames_per_second"]].drop_duplicates("label"))
    table_notes = notes.format_classification_notes(rows.sort_index())
    return FormattedTable(title, transpose_columns(columns), table_notes, list(records.values()))


def find_missing_runs(rows: pd.DataFrame) -> dict[tuple[str, str], list[str]]:
    """Return the row names, by suite and dataset, that ran on a partial copy of a dataset but not on all of it."""
    columns = ["table_id", "suite", "dataset", "row", "is_external", "is_partial", "has_default_labels"]
    rows = rows.loc[(rows["task"] == "anomaly") & (rows["reference_suite"] == ""), columns]
    complete_rows = rows[~rows["is_partial"] & rows["has_default_labels"]]
    complete_keys = set(zip(complete_rows["suite"], complete_rows["dataset"], strict=True))
    row_names = {}
    for _, table_rows in rows[rows["is_partial"] & ~rows["is_external"]].groupby("table_id"):
        key = table_rows["suite"].iloc[0], table_rows["dataset"].iloc[0]
        if key not in complete_keys:
            row_names[key] = sorted(set(table_rows["row"]))
    return row_names


def format_not_run_tables(rows: pd.DataFrame) -> list[FormattedTable]:
    """Return a placeholder table for each result of `find_missing_runs`."""
    return [
        FormattedTable(
            title=f"{suite}: {dataset}",
            rows=[{"Method": row_name, cells.PRIMARY_AUC_HEADING: NOT_RUN} for row_name in row_names],
            notes=[notes.format_not_run_note(suite, dataset)],
        )
        for (suite, dataset), row_names in find_missing_runs(rows).items()
    ]


def format_published_tables(dataset_names: Iterable[str]) -> list[FormattedTable]:
    """Return the published results of each dataset that has some, in name order."""
    return [
        FormattedTable(f"Published results: {name}", [_format_published_result(result) for result in results])
        for name in sorted(set(dataset_names))
        if (results := find_published_results(name))
    ]


def format_comparisons(rows: pd.DataFrame, first_name: str, second_name: str) -> list[TableRow]:
    """Compare two rows in each table and under each protocol that has both.

    A name is a row's label, its name or its directory's name, in any letter case.
    """
    pairs = _find_rows(rows, first_name).merge(
        _find_rows(rows, second_name), on=["table_id", "protocol"], suffixes=("_first", "_second")
    )
    pairs = pairs[pairs["index_first"] != pairs["index_second"]].sort_values(["index_first", "index_second"])
    table_rows = []
    for first_index, second_index in zip(pairs["index_first"], pairs["index_second"], strict=True):
        first = rows.loc[first_index]
        second = rows.loc[second_index]
        difference = compute_differences(rows.loc[[first_index]], rows.loc[[second_index]])
        table_rows.append(
            {
                "Table": first["title"],
                "Protocol": first["protocol"],
                "First": first["label"],
                "First metric": cells.format_primary_metric(first["primary_metric"], first["task"]),
                "Second": second["label"],
                "Second metric": cells.format_primary_metric(second["primary_metric"], second["task"]),
                "Difference": cells.format_differences(difference, first["task"])[0],
            }
        )
    return table_rows


def _find_rows(rows: pd.DataFrame, name: str) -> pd.DataFrame:
    is_match = [
        name.lower() in map(str.lower, (label, row_name, format_row_directory_name(row_name)))
        for label, row_name in zip(rows["label"], rows["row"], strict=True)
    ]
    return rows.loc[is_match, ["table_id", "protocol"]].reset_index(names="index")


def _format_auc_table(ranking: Ranking) -> FormattedTable:
    rows = ranking.rows
    records = rows["records"].tolist()
    macro_video_count = records[0][0].metrics[PRIMARY_PROTOCOL].macro_videos
    columns = {
        "Method": rows["label"].tolist(),
        "Seeds": cells.format_numbers(rows["seed_count"].tolist(), "d"),
        **cells.format_auc_columns(rows),
        "95% interval": cells.format_intervals(rows, ranking.task),
        cells.DIFFERENCE_HEADING: cells.format_differences_to_best(rows, ranking.task),
        **cells.format_held_out_column(rows),
        f"Macro AUC ({macro_video_count} videos)": cells.format_percentages(rows, "macro_auc"),
        "AP": cells.format_percentages(rows, "ap"),
        "EER": cells.format_percentages(rows, "eer"),
        "Frames/s": cells.format_speeds(rows),
    }
    return FormattedTable(ranking.title, transpose_columns(columns), notes.format_anomaly_notes(rows), records)


def _format_further_table(title: str, rows: pd.DataFrame) -> FormattedTable | None:
    """Return the metrics that would make the main table too wide, or None if no row has one."""
    metrics = [metric for metric in FURTHER_METRICS if has_metric(rows, metric)]
    if not metrics:
        return None
    columns = {"Method": rows["label"].tolist()}
    columns |= {METRIC_FORMATS[metric].heading: format_metric(rows, metric) for metric in metrics}
    table_notes = [notes.FURTHER_METRIC_NOTES[metric] for metric in metrics if metric in notes.FURTHER_METRIC_NOTES]
    return FormattedTable(f"Further metrics in {title}", transpose_columns(columns), table_notes)


def _format_scene_table(ranking: Ranking) -> FormattedTable | None:
    table_rows = [
        scene_row | {"Method": label}
        for label, records in zip(ranking.rows["label"], ranking.rows["records"], strict=True)
        for scene_row in build_scene_rows(records)
    ]
    return FormattedTable(f"AUC by scene in {ranking.title}", table_rows) if table_rows else None


def _format_localization_table(ranking: Ranking) -> FormattedTable | None:
    video_counts = [
        sorted({record.localisation.videos for record in records if record.localisation})
        for records in ranking.rows["records"]
    ]
    if not any(video_counts):
        return None
    rows = ranking.rows[[bool(counts) for counts in video_counts]]
    columns = {
        "Method": rows["label"].tolist(),
        "Videos": ["/".join(map(str, counts)) for counts in video_counts if counts],
        **cells.format_localization_columns(rows),
    }
    title = f"Localisation in {ranking.title}"
    return FormattedTable(title, transpose_columns(columns), notes.LOCALIZATION_NOTES, rows["records"].tolist())


def _format_published_result(result: dict[str, str]) -> TableRow:
    values = {
        "Method": result["method"],
        "Year": result["year"],
        result["metric"]: result["value"],
        "Protocol": result["protocol"],
        "Source": result["source"],
    }
    return {heading: value or EMPTY_CELL for heading, value in values.items()}
