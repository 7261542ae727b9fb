"""Selecting rows of `summarize_runs` for tables that have one column for each dataset."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

import pandas as pd

from vadbench.datamodules.registry import DATASETS
from vadbench.errors import InputError, format_truncated_list
from vadbench.leaderboard.reports.tables import find_missing_runs
from vadbench.leaderboard.run_directory import format_row_directory_name

type SuiteDatasets = Mapping[str, Sequence[str]]  # the dataset names of each suite's definition

VARIANT_SUITES = ("ablations", "larger")
MAX_LISTED_ROW_COUNT = 100


def select_current_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that are not outdated, and not in an outdated table."""
    return rows[~rows["is_outdated"] & ~rows["is_table_outdated"]]


def exclude_if_possible(rows: pd.DataFrame, is_excluded: "pd.Series[bool]") -> pd.DataFrame:
    """Drop the rows for which `is_excluded` is true, unless that is all of them."""
    return rows if is_excluded.all() else rows[~is_excluded]


def exclude_variants(rows: pd.DataFrame) -> pd.DataFrame:
    """Drop each row whose suite has another row that is named for the same method.

    The rows of sweeps, and reference rows from `VARIANT_SUITES`, are dropped too.
    """
    rows = rows[~rows["reference_suite"].isin(VARIANT_SUITES)]
    rows = exclude_if_possible(rows, rows["sweep_row"] != "")
    is_named_for_method = rows["row"] == rows["method"]
    has_main_row = is_named_for_method.groupby([rows["suite"], rows["reference_suite"], rows["method"]]).transform(
        "any"
    )
    return rows[is_named_for_method | ~has_main_row | rows["is_external"]]


def rank_suites(rows: pd.DataFrame) -> list[str]:
    """Return the suites by descending run count, with `VARIANT_SUITES` last."""
    run_counts = rows.groupby("suite", sort=False)["seed_count"].sum().to_dict()
    return sorted(map(str, run_counts), key=lambda suite: (suite in VARIANT_SUITES, -run_counts[suite]))


def assign_dataset_headings(rows: pd.DataFrame) -> pd.DataFrame:
    """Add `dataset_heading`: the dataset's label, numbered if it stands for several sets of videos or labels."""
    digests = rows["label_digest"] + rows["train_videos_digest"]
    by_label = digests.groupby(rows["dataset_label"])
    numbers = by_label.transform(lambda values: pd.factorize(values)[0] + 1)
    numbered_labels = rows["dataset_label"] + " (" + numbers.astype(str) + ")"
    return rows.assign(dataset_heading=rows["dataset_label"].mask(by_label.transform("nunique") > 1, numbered_labels))


def find_suite_datasets(rows: pd.DataFrame, suites: Iterable[str], suite_datasets: SuiteDatasets) -> dict[str, str]:
    """Return the task of each dataset that one of `suites` defines, or has run only on a partial copy."""
    suites = list(suites)
    tasks: dict[str, str] = {name: DATASETS[name].task for suite in suites for name in suite_datasets.get(suite, ())}
    return tasks | {dataset: "anomaly" for suite, dataset in find_missing_runs(rows) if suite in suites}


def find_matching_positions(rows: pd.DataFrame, pattern: str) -> list[int]:
    """Return the positions of the rows whose label, name or directory name equals `pattern` or matches it as a glob."""
    return [
        position
        for position, (label, name) in enumerate(zip(rows["label"], rows["name"], strict=True))
        if any(text == pattern or fnmatchcase(text, pattern) for text in (label, name, format_row_directory_name(name)))
    ]


def match_rows(rows: pd.DataFrame, patterns: Iterable[str]) -> pd.DataFrame:
    """Return the rows that match `patterns`, in the order of those.

    Raises:
        InputError: If a pattern matches no row.
    """
    positions = []
    for pattern in patterns:
        if not (matches := find_matching_positions(rows, pattern)):
            labels = format_truncated_list(sorted(set(rows["label"])), MAX_LISTED_ROW_COUNT)
            raise InputError(f"no row matches {pattern!r}. The rows are {labels}")
        positions += matches
    return rows.take(list(dict.fromkeys(positions)))
