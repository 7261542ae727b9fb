"""The complete leaderboard of both tasks, computed from run records alone."""

from collections.abc import Iterable
from functools import cached_property

from vadbench.leaderboard.records import RunRecord
from vadbench.leaderboard.reports import latex, markdown, notes, overview, selection, tables
from vadbench.leaderboard.reports.csv_tables import format_csv_files
from vadbench.leaderboard.reports.formats import FormattedTable
from vadbench.leaderboard.reports.rankings import split_rankings, summarize_runs

# `is_table_file` recognizes the file by this beginning.
MARKDOWN_HEADER = "# Leaderboard\n\nMade by `vadbench leaderboard` from the records in this directory."


class Leaderboard:
    """The rankings of a set of runs, and their formatted tables.

    Args:
        records: The runs, of either task.
        reference_records: Runs of another directory, which join the tables that have their videos and labels.
        suite_datasets: The datasets that each suite defines. One without runs has a column in the overview.

    Attributes:
        rows: The result of `summarize_runs`, with one line for each row of each table.
        rankings: The same rows, split by table. Anomaly detection comes first.

    Raises:
        InputError: If two records hold the same seed of one row.
    """

    def __init__(
        self,
        records: Iterable[RunRecord],
        reference_records: Iterable[RunRecord] = (),
        suite_datasets: selection.SuiteDatasets | None = None,
    ) -> None:
        self.suite_datasets = suite_datasets or {}
        self.rows = summarize_runs(list(records), list(reference_records))
        self.rankings = split_rankings(self.rows)

    @cached_property
    def overview_table(self) -> FormattedTable:
        """The primary metric of each method on each dataset."""
        return overview.format_overview_table(self.rows, self.suite_datasets)

    @cached_property
    def ranking_tables(self) -> list[list[FormattedTable]]:
        """The tables of each element of `rankings`: the main table, then any further ones."""
        return [tables.format_ranking(ranking) for ranking in self.rankings]

    @cached_property
    def not_run_tables(self) -> list[FormattedTable]:
        """A placeholder for each dataset of which a suite has run only a partial copy."""
        return tables.format_not_run_tables(self.rows)

    @cached_property
    def published_tables(self) -> list[FormattedTable]:
        """The results that papers report on the datasets of the runs and of their suites."""
        suite_datasets = selection.find_suite_datasets(self.rows, self.rows["suite"].unique(), self.suite_datasets)
        return tables.format_published_tables([*self.rows["dataset"][~self.rows["is_partial"]], *suite_datasets])

    @property
    def legends(self) -> list[str]:
        """The paragraphs that explain the columns."""
        tasks = {ranking.task for ranking in self.rankings}
        return [*(legend for task, legend in notes.TASK_LEGENDS.items() if task in tasks), notes.INTERVAL_LEGEND]

    def format_markdown(self, has_not_run_tables: bool = True) -> str:
        """Return the tables and legends as Markdown, optionally with `not_run_tables`."""
        return "\n\n".join([*map(markdown.format_section, self._collect_tables(has_not_run_tables)), *self.legends])

    def format_files(self) -> dict[str, str]:
        """Return the contents of the Markdown, LaTeX and CSV files, by file name."""
        sections = [
            MARKDOWN_HEADER,
            markdown.format_section(self.overview_table),
            self.format_markdown(),
            *map(markdown.format_section, self.published_tables),
        ]
        return {
            "leaderboard.md": "\n\n".join(sections) + "\n",
            "leaderboard.tex": latex.format_document(self._collect_tables(has_not_run_tables=True), self.legends),
            **format_csv_files(self.rows),
        }

    def _collect_tables(self, has_not_run_tables: bool) -> list[FormattedTable]:
        tables_by_task: dict[str, list[FormattedTable]] = {"anomaly": [], "classification": []}
        for ranking, ranking_tables in zip(self.rankings, self.ranking_tables, strict=True):
            tables_by_task[ranking.task] += ranking_tables
        not_run_tables = self.not_run_tables if has_not_run_tables else []
        return [*tables_by_task["anomaly"], *not_run_tables, *tables_by_task["classification"]]
