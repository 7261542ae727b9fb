"""`vadbench compare`."""

from pathlib import Path

from vadbench.benchmarks.table_files import get_runs_directory, load_reference_records, load_usable_records
from vadbench.errors import InputError, format_truncated_list, raise_collected_errors
from vadbench.leaderboard.reports import markdown
from vadbench.leaderboard.reports.notes import COMPARISON_LEGEND
from vadbench.leaderboard.reports.rankings import summarize_runs
from vadbench.leaderboard.reports.tables import format_comparisons

MAX_LISTED_ROW_COUNT = 100


def run_compare(
    first_name: str, second_name: str, runs_directory: Path | None, reference_directory: Path | None
) -> None:
    """Print the paired difference between two rows, in each table of `runs_directory` that has both."""
    runs_directory = get_runs_directory(runs_directory, has_reference=reference_directory is not None)
    records, error_messages = load_usable_records(runs_directory)
    reference_records = load_reference_records(reference_directory, runs_directory)
    rows = summarize_runs(list(records.values()), list(reference_records.values()))
    comparisons = format_comparisons(rows, first_name, second_name)
    if comparisons:
        print(f"{markdown.format_table(comparisons)}\n\n{COMPARISON_LEGEND}")
    raise_collected_errors(error_messages, "these records are omitted")
    if not comparisons:
        labels = format_truncated_list(sorted(set(rows["label"])), MAX_LISTED_ROW_COUNT)
        raise InputError(f"no table has both {first_name!r} and {second_name!r}. The rows are {labels}")
