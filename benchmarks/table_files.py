"""Loading the records of an output directory, and writing its leaderboard files."""

# `vadbench grade` imports this module, but needs pandas and Jinja only with --enter.
__lazy_modules__ = [
    "vadbench.benchmarks.suites",
    "vadbench.benchmarks.sweep_files",
    "vadbench.leaderboard.evaluation.grading",
    "vadbench.leaderboard.reports.board",
    "vadbench.leaderboard.reports.html.page",
    "vadbench.leaderboard.reports.rankings",
]

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import NamedTuple, cast

from vadbench.benchmarks.arguments.common import DEFAULT_RUNS_DIRECTORY
from vadbench.benchmarks.output_files import is_table_file, select_output_path
from vadbench.benchmarks.suites import BUILT_IN_SUITES, load_suite
from vadbench.benchmarks.sweep_files import write_sweep_plots
from vadbench.datamodules.datasets.manifest import DatasetManifest, Labels
from vadbench.datamodules.registry import resolve_record_dataset
from vadbench.errors import InputError, raise_collected_errors
from vadbench.filesystem import write_text
from vadbench.leaderboard.evaluation.grading import extract_masked_tracks
from vadbench.leaderboard.evaluation.recompute import add_missing_metrics, find_metric_mismatches
from vadbench.leaderboard.records import (
    RECORD_FILE,
    REGIONS_FILE,
    AnomalyRecord,
    ClassificationRecord,
    scan_records,
    write_record,
)
from vadbench.leaderboard.reports.board import Leaderboard
from vadbench.leaderboard.reports.html.page import PAGE_FILE, render_leaderboard_page
from vadbench.leaderboard.reports.rankings import get_seed_key
from vadbench.leaderboard.source_names import find_dataset_directory

COMMITTED_RUNS_DIRECTORY = Path("leaderboard/results")
type RecordsByDirectory = dict[Path, AnomalyRecord | ClassificationRecord]
type LabelsByDataset = Mapping[tuple[str, str], Labels]  # by dataset name and label set
logger = logging.getLogger("vadbench")


class WrittenTables(NamedTuple):
    """The result of `write_tables`."""

    files: dict[str, str]  # the contents by default file name, without the HTML page
    page_path: Path


def get_runs_directory(requested_directory: Path | None, has_reference: bool = False) -> Path:
    """Return `requested_directory`, else the committed results in a checkout, else the default output directory.

    With a reference directory, the committed results are not a default, since other rows would enter their tables.
    """
    if requested_directory is not None:
        return requested_directory
    use_committed_runs = COMMITTED_RUNS_DIRECTORY.is_dir() and not has_reference
    return COMMITTED_RUNS_DIRECTORY if use_committed_runs else DEFAULT_RUNS_DIRECTORY


def load_usable_records(runs_directory: Path) -> tuple[RecordsByDirectory, list[str]]:
    """Return the usable records, and an error message for each unreadable or duplicate one.

    Raises:
        InputError: If there is no usable record.
    """
    records, error_messages = scan_records(runs_directory)
    if not records:
        raise_collected_errors(error_messages)
        raise InputError(
            f"there is no {RECORD_FILE} below {runs_directory}; create runs with: vadbench bench --out {runs_directory}"
        )
    directories_by_seed = defaultdict(list)
    for run_directory, record in records.items():
        directories_by_seed[get_seed_key(record)].append(run_directory)
    for original, *duplicates in directories_by_seed.values():
        for duplicate in duplicates:
            record = records.pop(duplicate)
            error_messages.append(
                f"{duplicate}: {len(duplicates) + 1} records hold seed {record.seed} of {record.row} "
                f"on {record.dataset.name}, and only {original} is used; keep one"
            )
    return records, error_messages


def load_reference_records(reference_directory: Path | None, runs_directory: Path) -> RecordsByDirectory:
    """Return the records of `--reference`, without those that are in `runs_directory` too, or none without it."""
    if reference_directory is None:
        return {}
    records, error_messages = load_usable_records(reference_directory)
    raise_collected_errors(error_messages, "--reference has unusable records")
    own_directory = runs_directory.resolve()
    records = {path: record for path, record in records.items() if not path.resolve().is_relative_to(own_directory)}
    if not records:
        raise InputError(
            f"--reference {reference_directory} has no runs outside {runs_directory}, the directory of the runs; "
            "name another one with --runs, or with --out for bench"
        )
    return records


def create_leaderboard(records: RecordsByDirectory, reference_records: RecordsByDirectory) -> Leaderboard:
    """Return the leaderboard of `records`, with the datasets that their built-in suites define."""
    suites = [load_suite(name) for name in {record.suite for record in records.values()} & set(BUILT_IN_SUITES)]
    suite_datasets = {suite.name: [*suite.datasets, *suite.optional_datasets] for suite in suites}
    return Leaderboard(records.values(), reference_records.values(), suite_datasets)


def warn_of_unmatched_tables(leaderboard: Leaderboard, reference_directory: Path | None) -> None:
    """Log a warning for each table that no run of `reference_directory` has joined."""
    for ranking in leaderboard.rankings:
        if reference_directory is not None and (ranking.rows["reference_suite"] == "").all():
            logger.warning("No run in %s has the videos and labels of %s", reference_directory, ranking.title)


def write_tables(
    runs_directory: Path,
    data_directory: Path | None,
    labels: LabelsByDataset,
    current_runs: Collection[Path] = (),
    reference_records: RecordsByDirectory | None = None,
) -> WrittenTables:
    """Write the leaderboard of `runs_directory`, with a warning for each record that is omitted.

    Args:
        runs_directory: The output directory.
        data_directory: Where to search for the labels that `labels` lacks.
        labels: The labels that are already loaded.
        current_runs: The directories of the runs that have just been checked against the code, settings and data.
        reference_records: The result of `load_reference_records`.
    """
    reference_records = reference_records or {}
    records, error_messages = load_usable_records(runs_directory)
    leaderboard = create_leaderboard(records, reference_records)
    if _renew_outdated_records(leaderboard, {path: records[path] for path in current_runs if path in records}):
        leaderboard = create_leaderboard(records, reference_records)
    files = leaderboard.format_files()
    for name, content in files.items():
        write_text(select_output_path(runs_directory / name, is_table_file), content)
    page_path = write_html_page(leaderboard, reference_records | records, runs_directory, data_directory, labels)
    for message in error_messages:
        logger.warning("Omitted from the tables: %s", message)
    return WrittenTables(files, page_path)


def write_html_page(
    leaderboard: Leaderboard,
    records: RecordsByDirectory,
    runs_directory: Path,
    data_directory: Path | None,
    loaded_labels: LabelsByDataset,
) -> Path:
    """Write the HTML page, with score curves for each dataset whose labels are available. Return its path."""
    labels = dict(loaded_labels)
    ranked_datasets = set(leaderboard.rows["dataset"])
    run_directories = {
        (record.dataset.name, record.dataset.label_set): run_directory
        for run_directory, record in records.items()
        if isinstance(record, AnomalyRecord) and record.dataset.name in ranked_datasets
    }
    for name, label_set in run_directories.keys() - labels.keys():
        with suppress(InputError, OSError):
            dataset_directory = find_dataset_directory(run_directories[name, label_set], name)
            manifest = resolve_record_dataset(name, label_set, data_directory, dataset_directory)
            if isinstance(manifest, DatasetManifest):
                labels[name, label_set] = manifest.labels
    page_path = select_output_path(runs_directory / PAGE_FILE, is_table_file)
    sweep_images = write_sweep_plots(leaderboard, runs_directory)
    write_text(page_path, render_leaderboard_page(leaderboard, records, runs_directory, labels, sweep_images))
    return page_path


def verify_records(records: RecordsByDirectory, data_directory: Path | None, should_update: bool = False) -> None:
    """Raise `InputError` if a record's metrics differ from those of its stored scores.

    With `should_update`, each record that matches gains the metrics that it lacks, in its file and in `records`.
    """
    load_manifest = cache(resolve_record_dataset)
    load_tracks = cache(lambda *arguments: extract_masked_tracks(cast(DatasetManifest, load_manifest(*arguments))))
    mismatches = []
    for run_directory, record in records.items():
        dataset = record.dataset
        arguments = dataset.name, dataset.label_set, data_directory, find_dataset_directory(run_directory, dataset.name)
        tracks = load_tracks(*arguments) if (run_directory / REGIONS_FILE).exists() else {}
        labels = load_manifest(*arguments).labels
        record_mismatches = find_metric_mismatches(run_directory, record, labels, tracks)
        mismatches += record_mismatches
        if should_update and not record_mismatches and isinstance(record, AnomalyRecord):
            records[run_directory] = add_missing_metrics(run_directory, record, labels)
    raise_collected_errors(mismatches, "records differ from their scores")


def _renew_outdated_records(leaderboard: Leaderboard, current_records: RecordsByDirectory) -> bool:
    """Update the time of current runs that look outdated, as after a reverted edit. Return True if there was one."""
    rows = leaderboard.rows
    outdated_records = rows["records"][rows["is_table_outdated"] | rows["is_outdated"]]
    outdated_ids = {id(record) for seed_records in outdated_records for record in seed_records}
    renewed_records = {path: record for path, record in current_records.items() if id(record) in outdated_ids}
    for run_directory, record in renewed_records.items():
        record.updated_at = datetime.now(UTC)
        write_record(run_directory, record)
    return bool(renewed_records)
