"""Generated blocks inside Markdown pages, so that no number in the documentation is typed by hand.

A block begins with `<!-- vadbench: TYPE ARGUMENTS -->` and ends with `<!-- end -->`, each on its own line.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from vadbench.errors import InputError
from vadbench.leaderboard.records import read_json
from vadbench.leaderboard.reports import block_tables, comparisons, markdown, notes, paired_seeds, selection, tables
from vadbench.leaderboard.reports.board import Leaderboard
from vadbench.leaderboard.reports.formats import TableRow
from vadbench.leaderboard.reports.measurements import Measurements
from vadbench.leaderboard.reports.people_checks import PeopleReport
from vadbench.leaderboard.reports.rankings import OUTDATED
from vadbench.leaderboard.reports.speed_reports import SpeedReport

type BlockFormatter = Callable[[Sequence[str]], str]

OPENING_MARKER_PATTERN = re.compile(r"^<!-- *vadbench:", re.MULTILINE)
BLOCK_PATTERN = re.compile(
    r"^(?P<marker><!-- vadbench: (?P<request>[^\n]*?) --> *\n)(?:(?!<!-- vadbench: ).)*?^(?=<!-- end -->)",
    re.MULTILINE | re.DOTALL,
)
USAGE = (
    "use `summary SUITE ROW,... [LOGGED...]`; `shortfall SUITE ROW,... LARGER_SUITE`; `overview`, `headline`, "
    "`videos`, `localisation`, `kappa` or `kappa-overview` with `SUITE ROW,...` (* matches any text); "
    "`paired SUITE ROW,... PROTOCOL`; `comparison PAPER SUITE,... DATASET,...`; or "
    "`speed`, `people` or `measured` with a FILE"
)


def fill_blocks(
    page: str, leaderboard: Leaderboard, runs_directory: Path, extra_blocks: Mapping[str, BlockFormatter] | None = None
) -> str:
    """Return `page` with the content of each block regenerated.

    Args:
        page: Markdown text.
        leaderboard: The source of the result tables.
        runs_directory: The directory that the file names of `speed`, `people` and `measured` blocks are relative to.
        extra_blocks: Further block types by name. Each function takes the block's arguments and returns Markdown.

    Raises:
        InputError: If a marker is malformed, a block type is unknown, or a row pattern matches no row.
    """
    if len(BLOCK_PATTERN.findall(page)) < len(OPENING_MARKER_PATTERN.findall(page)):
        raise InputError("a `<!-- vadbench: ... -->` line has more text after it, or no `<!-- end -->` line below it")

    def replace_block(block: re.Match[str]) -> str:
        try:
            content = _format_block(block["request"].split(), leaderboard, runs_directory, extra_blocks or {})
        except InputError as error:
            raise InputError(f"cannot fill the block {block['request']!r}: {error}") from error
        return f"{block['marker']}{content}\n"

    return BLOCK_PATTERN.sub(replace_block, page)


def _format_block(
    request: list[str], leaderboard: Leaderboard, runs_directory: Path, extra_blocks: Mapping[str, BlockFormatter]
) -> str:
    all_rows = leaderboard.rows
    match request:
        case [block_type, *arguments] if block_type in extra_blocks:
            return extra_blocks[block_type](arguments)
        case ["speed", file_name]:
            return read_json(runs_directory / file_name, SpeedReport).format_markdown()
        case ["measured", file_name]:
            return read_json(runs_directory / file_name, Measurements).format_markdown()
        case ["people", file_name]:
            return read_json(runs_directory / file_name, PeopleReport).format_markdown()
        case ["comparison", paper, suites, dataset_names]:
            rows = selection.select_current_rows(_select_comparable_rows(all_rows))
            return comparisons.format_comparison(rows, paper, suites.split(","), dataset_names.split(","))
        case ["headline", suite, patterns]:
            datasets = _find_missing_datasets(leaderboard, suite)
            table_rows = block_tables.format_headline(_select_anomaly_rows(all_rows, suite, patterns), datasets)
            commands = [f"{markdown.format_prose(notes.format_not_run_note(suite, dataset))}." for dataset in datasets]
            return "\n\n".join([markdown.format_table(table_rows), *commands])
    if table_rows := _format_result_table(request, leaderboard):
        table = markdown.format_table(table_rows)
        return f"{table}\n\n{notes.GAP_LEGEND}" if request[0] == "shortfall" else table
    raise InputError("the selected rows have no values for this table")


def _format_result_table(request: list[str], leaderboard: Leaderboard) -> list[TableRow]:
    all_rows = leaderboard.rows
    match request:
        case ["summary", suite, patterns, *logged_names]:
            return block_tables.format_summary(_select_anomaly_rows(all_rows, suite, patterns), logged_names)
        case ["overview", suite, patterns]:
            rows = _select_anomaly_rows(all_rows, suite, patterns)
            return block_tables.format_overview(rows, _find_missing_datasets(leaderboard, suite))
        case ["shortfall", suite, patterns, larger_suite]:
            rows = _select_anomaly_rows(all_rows, suite, patterns)
            return block_tables.format_gap_decomposition(rows, _select_suite(all_rows, "anomaly", larger_suite))
        case ["videos", suite, patterns]:
            return block_tables.format_video_aucs(_select_anomaly_rows(all_rows, suite, patterns))
        case ["localisation", suite, patterns]:
            return block_tables.format_localization(_select_anomaly_rows(all_rows, suite, patterns))
        case ["kappa", suite, patterns]:
            return tables.format_kappa_table(suite, _select_classification_rows(all_rows, suite, patterns)).rows
        case ["kappa-overview", suite, patterns]:
            return block_tables.format_kappa_overview(_select_classification_rows(all_rows, suite, patterns))
        case ["paired", suite, patterns, protocol]:
            rows = _select_classification_rows(all_rows[all_rows["protocol"] == protocol], suite, patterns)
            return paired_seeds.format_paired_differences(rows)
    raise InputError(USAGE)


def _find_missing_datasets(leaderboard: Leaderboard, suite: str) -> list[str]:
    tasks = selection.find_suite_datasets(leaderboard.rows, [suite], leaderboard.suite_datasets)
    datasets_with_runs = set(_select_suite(leaderboard.rows, "anomaly", suite)["dataset"])
    return [dataset for dataset, task in tasks.items() if task == "anomaly" and dataset not in datasets_with_runs]


def _select_comparable_rows(all_rows: pd.DataFrame) -> pd.DataFrame:
    return all_rows[~all_rows["is_partial"] & all_rows["has_default_labels"]]


def _select_anomaly_rows(all_rows: pd.DataFrame, suite: str, patterns: str) -> pd.DataFrame:
    """Order the matching rows by table, then by pattern, then best first."""
    rows = _match_patterns(_select_suite(all_rows, "anomaly", suite), patterns)
    return rows.sort_values("table_id", kind="stable")


def _select_classification_rows(all_rows: pd.DataFrame, suite: str, patterns: str) -> pd.DataFrame:
    """Return the matching rows of the first table that has any, by pattern, then best first under `held-out`."""
    rows = _match_patterns(tables.sort_held_out_first(_select_suite(all_rows, "classification", suite)), patterns)
    return rows[rows["table_id"] == rows["table_id"].min()]


def _select_suite(all_rows: pd.DataFrame, task: str, suite: str) -> pd.DataFrame:
    """Return the rows of `suite` on complete datasets with their default labels."""
    rows = _select_comparable_rows(all_rows)
    rows = rows[(rows["task"] == task) & (rows["suite"] == suite)]
    # A block does not show the title of an outdated table, so each label has to carry the mark.
    is_mark_missing = rows["is_table_outdated"] & ~rows["is_outdated"]
    return rows.assign(label=rows["label"].mask(is_mark_missing, rows["label"] + f" ({OUTDATED})"))


def _match_patterns(rows: pd.DataFrame, patterns: str) -> pd.DataFrame:
    """Return the rows whose label, name or directory name matches comma-separated globs, in the order of those."""
    if rows.empty:
        raise InputError("the suite has no runs of this task on a complete dataset")
    return selection.match_rows(rows, patterns.split(","))
