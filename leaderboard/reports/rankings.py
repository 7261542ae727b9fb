"""Grouping runs: which are averaged into one row, and which rows are ranked in one table. Everything stays numeric."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from vadbench.errors import InputError
from vadbench.leaderboard.evaluation.bootstrap import PairedDifference
from vadbench.leaderboard.evaluation.frame_metrics import compute_percentile_interval
from vadbench.leaderboard.evaluation.protocols import ScoreArray
from vadbench.leaderboard.published import find_published_auc
from vadbench.leaderboard.records import RunRecord
from vadbench.leaderboard.reports.dataframe import (
    COST_COLUMNS,
    IDENTITY_COLUMNS,
    LOGGED_PREFIX,
    METRIC_COLUMNS,
    RowKey,
    build_results,
    get_row_key,
)

BUILT_IN_SUITES = ("paper", "cpu", "ablations", "larger")  # in the order of their tables
OUTDATED = "outdated"
REFERENCE_MARK = "reference"
TEST_SET_KEY = ["task", "dataset", "label_digest"]
TABLE_KEY = [*TEST_SET_KEY, "suite", "is_partial", "train_videos_digest"]
# An external entry takes these values from the table that it joins.
TABLE_COLUMNS = ["suite", "is_partial", "label_set", "has_default_labels"]
DIFFERENCE_COLUMNS = ["behind_best", "behind_best_low", "behind_best_high"]


class Ranking(NamedTuple):
    """The rows of one table, as a slice of `summarize_runs`: best first, and outdated rows last."""

    title: str
    task: str
    rows: pd.DataFrame


def summarize_runs(records: Sequence[RunRecord], reference_records: Sequence[RunRecord] = ()) -> pd.DataFrame:
    """Average the runs of both tasks over their seeds.

    Runs share a table if their suite, videos and labels are equal. An external entry joins every table with its test
    videos and labels. Within a table, runs share a row if their `RowKey` is equal.

    Each of `reference_records` joins every table of `records` that has its videos and labels, whatever the suite.
    It is never averaged with one of `records`, and neither outdates the other.

    Returns:
        One line for each row, in display order, with the identity columns of `load_results` and:

        - `table_id`, `title`, `dataset_label`: the table of the row.
        - `is_table_outdated`: a later run has the table's suite and dataset, with other videos or labels.
        - `reference_suite`: the suite of a reference row, which its `name` shows, or "" for another row.
        - `is_outdated`: a later run in the table has other code, or the row's name with other settings or pixels.
        - `label`: `name`, marked if it is outdated and numbered if it is ambiguous.
        - `records`, `seed_count`: the runs of the row, in seed order.
        - The mean of each metric, cost and logged value, and `METRIC_std`, the sample standard deviation.
        - `frames_per_second`: the median.
        - `bootstrap_samples`, `low`, `high`: the samples of the mean `primary_metric`, and their 95% interval.
        - `is_best`, `behind_best`, `behind_best_low`, `behind_best_high`: the paired difference to the table's first
          row of the same protocol, and its 95% interval.
        - `published_auc`: the paper's AUC in percent, as text with the paper's precision.

    Raises:
        InputError: If two records hold the same seed of one row.
    """
    all_records = [*records, *reference_records]
    results = build_results(all_records)
    runs = results[list(IDENTITY_COLUMNS)].reset_index(names="run_index").assign(reference_suite="")
    runs["update_order"] = runs["updated_at"].rank(method="dense").fillna(0)  # a run without a time is the oldest
    runs = _add_reference_runs(_assign_tables(runs.iloc[: len(records)]), runs.iloc[len(records) :])
    runs["row_id"] = runs.groupby(["table_id", *RowKey._fields]).ngroup()
    runs["is_outdated"] = _find_outdated_runs(runs)
    runs = runs.sort_values(["row_id", "seed"], ignore_index=True)
    _validate_unique_seeds(runs)

    rows = runs.drop_duplicates("row_id").drop(columns=["run_index", "seed"]).set_index("row_id")
    row_records: list[list[RunRecord]] = [[] for _ in rows.index]
    for row_id, run_index in zip(runs["row_id"].tolist(), runs["run_index"].tolist(), strict=True):
        row_records[row_id].append(all_records[run_index])
    rows = pd.concat([rows, _aggregate_metrics(results, runs)], axis="columns").assign(
        label=_create_labels(rows),
        records=pd.Series(row_records, dtype=object),
        seed_count=[len(seed_records) for seed_records in row_records],
        published_auc=[_find_published_auc(seed_records[0]) for seed_records in row_records],
    )
    rows = rows.sort_values(["table_id", "is_outdated", "primary_metric"], ascending=[True, True, False])
    rows = rows.reset_index(drop=True)
    return pd.concat([rows, _compute_intervals(rows)], axis="columns")


def split_rankings(rows: pd.DataFrame) -> list[Ranking]:
    """Split the result of `summarize_runs` into its tables."""
    return [
        Ranking(title=table_rows["title"].iloc[0], task=table_rows["task"].iloc[0], rows=table_rows)
        for _, table_rows in rows.groupby("table_id")
    ]


def get_seed_key(record: RunRecord) -> Hashable:
    """Return a key that is equal for two records only if they are the same seed of the same row."""
    return record.suite, record.dataset.ranking_key, get_row_key(record), record.seed


def compute_differences(first_rows: pd.DataFrame, second_rows: pd.DataFrame) -> pd.DataFrame:
    """Subtract the primary metrics of two frames of equal length, position by position.

    Args:
        first_rows: Rows with the columns `primary_metric` and `bootstrap_samples`.
        second_rows: The rows to subtract, each from the table of its counterpart.

    Returns:
        `DIFFERENCE_COLUMNS`, with NaN where one of the rows has no bootstrap samples.
    """
    differences = np.full((len(first_rows), len(DIFFERENCE_COLUMNS)), np.nan)
    pairs = zip(
        first_rows["primary_metric"],
        first_rows["bootstrap_samples"],
        second_rows["primary_metric"],
        second_rows["bootstrap_samples"],
        strict=True,
    )
    for index, (first_mean, first_samples, second_mean, second_samples) in enumerate(pairs):
        if first_samples is not None and second_samples is not None:
            differences[index] = PairedDifference.from_bootstrap(first_mean, first_samples, second_mean, second_samples)
    return pd.DataFrame(differences, columns=DIFFERENCE_COLUMNS)


def _assign_tables(runs: pd.DataFrame) -> pd.DataFrame:
    """Add the table columns. An external entry gets one line for each table that it joins."""
    own_runs = runs[~runs["is_external"]]
    entries = runs[runs["is_external"]]
    table_columns = list(dict.fromkeys([*TABLE_KEY, *TABLE_COLUMNS]))
    tables = own_runs[table_columns].drop_duplicates(TABLE_KEY)
    if not entries.empty:
        # Entries that match no table get a table of their own.
        is_first_of_test_set = ~pd.concat([tables, entries[table_columns]]).duplicated(TEST_SET_KEY)
        tables = pd.concat([tables, entries.loc[is_first_of_test_set.loc[entries.index], table_columns]])
        entries = entries.drop(columns=tables.columns.difference(TEST_SET_KEY))
        runs = pd.concat([own_runs, entries.merge(tables, on=TEST_SET_KEY)], ignore_index=True)
    update_orders = runs.groupby(TABLE_KEY)["update_order"].max()
    tables = _order_tables(tables.join(update_orders, on=TABLE_KEY))
    return runs.drop(columns=["label_set", "has_default_labels"]).merge(tables, on=TABLE_KEY, how="left")


def _add_reference_runs(runs: pd.DataFrame, reference_runs: pd.DataFrame) -> pd.DataFrame:
    """Return `runs`, which have their table columns, and a line for each table that a reference run joins."""
    if reference_runs.empty:
        return runs
    data_key = [column for column in TABLE_KEY if column != "suite"]
    table_columns = [*TABLE_KEY, *runs.columns.difference(reference_runs.columns)]
    suites = reference_runs["suite"]
    reference_runs = reference_runs.drop(columns="suite").assign(
        reference_suite=suites, name=reference_runs["name"] + f" ({REFERENCE_MARK}: " + suites + ")"
    )
    tables = runs[table_columns].drop_duplicates("table_id")
    return pd.concat([runs, reference_runs.merge(tables, on=data_key)], ignore_index=True)


def _order_tables(tables: pd.DataFrame) -> pd.DataFrame:
    """Given the first run and the last `update_order` of each table, return its key, title and display position."""
    tables = tables.assign(dataset_label=_format_dataset_labels(tables.assign(is_table_outdated=False)))
    latest_orders = tables.groupby(["task", "suite", "dataset_label"])["update_order"].transform("max")
    suite_ranks = {suite: rank for rank, suite in enumerate(BUILT_IN_SUITES)}
    tables = tables.assign(
        is_table_outdated=tables["update_order"] < latest_orders,
        suite_rank=[suite_ranks.get(suite, len(suite_ranks)) for suite in tables["suite"]],
    )
    tables = tables.sort_values(
        ["task", "is_partial", "suite_rank", "suite", "is_table_outdated", "dataset", "label_digest"]
    )
    dataset_labels = _format_dataset_labels(tables)
    return tables[[*TABLE_KEY, "label_set", "has_default_labels", "is_table_outdated"]].assign(
        table_id=range(len(tables)),
        dataset_label=dataset_labels,
        title=[f"{suite}: {label}" for suite, label in zip(tables["suite"], dataset_labels, strict=True)],
    )


def _format_dataset_labels(tables: pd.DataFrame) -> list[str]:
    labels = []
    for table in tables.to_dict("records"):
        remarks = []
        if table["is_partial"]:
            remarks.append("partial copy")
        if not table["has_default_labels"]:
            remarks.append(f"labels from {table['label_set']}")
        if table["is_table_outdated"]:
            remarks.append(OUTDATED)
        labels.append(f"{table['dataset']} ({', '.join(remarks)})" if remarks else table["dataset"])
    return labels


def _find_outdated_runs(runs: pd.DataFrame) -> "pd.Series[bool]":
    """A row is outdated by a later run with its name, or by its method's latest run if that has other code."""
    columns = ["table_id", "row_id", "name", "protocol", "method", "code_digest", "is_external", "update_order"]
    runs = runs[[*columns, "reference_suite"]].sort_values("update_order", kind="stable")
    row_order = runs.groupby("row_id")["update_order"].transform("max")
    name_order = runs.groupby(["table_id", "name", "protocol"])["update_order"].transform("max")
    latest_of_method = runs.groupby(["table_id", "reference_suite", "method"])[
        ["update_order", "code_digest"]
    ].transform("last")
    has_other_code = runs["code_digest"] != latest_of_method["code_digest"]
    has_newer_code = has_other_code & (row_order < latest_of_method["update_order"])
    return ~runs["is_external"] & ((row_order < name_order) | has_newer_code)


def _validate_unique_seeds(runs: pd.DataFrame) -> None:
    duplicates = runs[runs.duplicated(["row_id", "seed"], keep=False)]
    if duplicates.empty:
        return
    run = duplicates.iloc[0]
    record_count = ((duplicates["row_id"] == run["row_id"]) & (duplicates["seed"] == run["seed"])).sum()
    raise InputError(f"{record_count} records hold seed {run['seed']} of {run['name']} on {run['dataset']}; keep one")


def _aggregate_metrics(results: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """Return the statistics over the seeds, indexed by `row_id`."""
    metric_columns = list(METRIC_COLUMNS)
    cost_columns = [column for column in COST_COLUMNS if column != "frames_per_second"]
    logged_columns = [column for column in results.columns if column.startswith(LOGGED_PREFIX)]
    mean_columns = [*metric_columns, *cost_columns, *logged_columns]
    values = results[[*mean_columns, "frames_per_second"]].take(runs["run_index"].to_numpy())
    by_row = values.groupby(runs["row_id"].to_numpy())
    standard_deviations = by_row[metric_columns].std().add_suffix("_std")
    return pd.concat(
        [by_row[mean_columns].mean(), standard_deviations, by_row["frames_per_second"].median()], axis="columns"
    )


def _create_labels(rows: pd.DataFrame) -> "pd.Series[str]":
    labels = rows["name"].mask(rows["is_outdated"], rows["name"] + f" ({OUTDATED})")
    equal_labels = labels.groupby([rows["table_id"], rows["protocol"], labels])
    numbered_labels = labels + " (" + (equal_labels.cumcount() + 1).astype(str) + ")"
    return labels.mask(equal_labels.transform("size") > 1, numbered_labels)


def _find_published_auc(record: RunRecord) -> str:
    if record.is_external:
        return ""
    return find_published_auc(record.row, record.dataset) or ""


def _compute_intervals(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the bootstrap columns of `summarize_runs` for sorted rows with a range index."""
    samples = [_compute_bootstrap_samples(seed_records) for seed_records in rows["records"]]
    bounds = [(np.nan, np.nan) if values is None else compute_percentile_interval(values) for values in samples]
    estimates = rows[["primary_metric"]].assign(bootstrap_samples=pd.Series(samples, dtype=object))
    best_indices = rows.index.to_series().groupby([rows["table_id"], rows["protocol"]]).transform("first")
    intervals = pd.DataFrame(bounds, columns=["low", "high"], dtype=float).assign(
        bootstrap_samples=estimates["bootstrap_samples"], is_best=best_indices == rows.index
    )
    return intervals.join(compute_differences(estimates.take(best_indices.to_numpy()), estimates))


def _compute_bootstrap_samples(records: Sequence[RunRecord]) -> ScoreArray | None:
    """Return the mean over the seeds for each sample. It needs several test videos, and counts for each of them."""
    if len(records[0].dataset.test_videos) < 2:
        return None
    seed_samples = [samples for record in records if (samples := record.bootstrap_metric()) is not None]
    return np.mean(seed_samples, axis=0) if len(seed_samples) == len(records) else None
