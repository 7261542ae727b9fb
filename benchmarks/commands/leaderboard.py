"""`vadbench leaderboard`."""

# Only --pages and --latex need these modules.
__lazy_modules__ = ["vadbench.leaderboard.reports.markdown_blocks", "vadbench.leaderboard.reports.publication_table"]

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vadbench.benchmarks.output_files import is_table_file, select_output_path
from vadbench.benchmarks.table_files import (
    create_leaderboard,
    get_runs_directory,
    load_reference_records,
    load_usable_records,
    verify_records,
    warn_of_unmatched_tables,
    write_html_page,
)
from vadbench.errors import InputError, raise_collected_errors
from vadbench.filesystem import write_text
from vadbench.leaderboard.reports.markdown import format_section
from vadbench.leaderboard.reports.markdown_blocks import fill_blocks
from vadbench.leaderboard.reports.publication_table import TableRequest, format_publication_table


def run_leaderboard(
    runs_directory: Path | None,
    is_check: bool,
    should_recompute: bool,
    should_update: bool,
    page_paths: list[Path],
    data_directory: Path | None,
    reference_directory: Path | None,
    use_latex: bool,
    **table_options: Any,
) -> None:
    """Write and print the tables of the records below `runs_directory`.

    Args:
        runs_directory: The output directory; None for the default.
        is_check: Write nothing, and fail if a stored table or page differs from the records.
        should_recompute: First verify each record against its stored scores.
        should_update: Like `should_recompute`, and add to each record the metrics that it lacks.
        page_paths: Markdown files whose marked blocks are filled.
        data_directory: The dataset directory, for `should_recompute` and for the score curves of the HTML page.
        reference_directory: Another output directory, whose rows join the tables. It is only read.
        use_latex: Print one LaTeX table, and write nothing.
        table_options: The fields of `TableRequest`, for `use_latex`.
    """
    if use_latex and (is_check or page_paths):
        raise InputError("--latex prints one table and writes nothing, so it takes neither --check nor --pages")
    if not use_latex and any(table_options.values()):
        raise InputError("--rows, --datasets, --metrics, --suites, --protocol and --label need --latex")
    if should_update and is_check:
        raise InputError("--update writes the records and --check writes nothing: give only one of them")
    should_recompute = should_recompute or should_update
    runs_directory = get_runs_directory(runs_directory, has_reference=reference_directory is not None)
    records, error_messages = load_usable_records(runs_directory)
    if is_check or page_paths or use_latex:  # a document must not be filled from a subset of the records
        raise_collected_errors(error_messages)
    if should_recompute:
        verify_records(records, data_directory, should_update)
    reference_records = load_reference_records(reference_directory, runs_directory)
    leaderboard = create_leaderboard(records, reference_records)
    warn_of_unmatched_tables(leaderboard, reference_directory)
    if use_latex:
        print(format_publication_table(leaderboard.rows, TableRequest(**table_options), leaderboard.suite_datasets))
        return
    contents = {
        select_output_path(runs_directory / name, is_table_file): content
        for name, content in leaderboard.format_files().items()
    }
    reference_blocks = {"hyperparameters": _format_hyperparameters, "commands": _format_commands}
    contents |= {
        path: fill_blocks(_read_text(path), leaderboard, runs_directory, reference_blocks) for path in page_paths
    }
    stale_paths = [path for path, content in contents.items() if not path.exists() or _read_text(path) != content]
    if is_check and stale_paths:
        names = ", ".join(map(str, stale_paths))
        raise InputError(f"these files differ from the records: {names}. Run this again without --check")
    for path in stale_paths:
        write_text(path, contents[path])
    if not is_check:
        page_path = write_html_page(leaderboard, reference_records | records, runs_directory, data_directory, {})
        # In a terminal, the last table is the one that stays visible.
        print(leaderboard.format_markdown(), format_section(leaderboard.overview_table), sep="\n\n")
        print(f"\nThe HTML page with the plots is {page_path}.")
    raise_collected_errors(error_messages, "the tables are written without these records")
    suffix = ", and the records match their scores" if should_recompute else ""
    print(f"The tables in {runs_directory} match its {len(records)} records{suffix}.")


def _format_hyperparameters(arguments: Sequence[str]) -> str:
    from vadbench.benchmarks.reference import format_hyperparameters  # imports torch, on Python 3.12 too

    return format_hyperparameters(arguments)


def _format_commands(arguments: Sequence[str]) -> str:
    from vadbench.benchmarks.reference import format_commands

    return format_commands(arguments)


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text") from error
