"""`vadbench bench`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from filelock import FileLock

from vadbench.benchmarks.data_config import DataConfig
from vadbench.benchmarks.executors import create_executor
from vadbench.benchmarks.imported_checkpoints import create_checkpoint_jobs
from vadbench.benchmarks.jobs import expand_suite
from vadbench.benchmarks.overrides import apply_overrides
from vadbench.benchmarks.runner import Run, run_jobs
from vadbench.benchmarks.suites import load_suite
from vadbench.benchmarks.sweeps import apply_sweeps
from vadbench.benchmarks.table_files import (
    RecordsByDirectory,
    WrittenTables,
    load_reference_records,
    warn_of_unmatched_tables,
    write_tables,
)
from vadbench.datamodules.datasets.manifest import DatasetManifest
from vadbench.errors import InputError
from vadbench.leaderboard.records import SUPERSEDED_DIRECTORY
from vadbench.leaderboard.reports.board import Leaderboard
from vadbench.leaderboard.run_directory import LOCK_DIRECTORY


def run_bench(
    *,
    suite_name: str,
    method_names: list[str] | None,
    dataset_names: list[str] | None,
    seeds: list[int] | None,
    overrides: list[str],
    sweeps: list[str],
    output_directory: Path,
    data_directory: Path | None,
    boxes_directory: Path | None,
    allow_partial: bool,
    label_set: str | None,
    wandb_mode: Literal["online", "offline"] | None,
    force: bool,
    ddp_process_count: int,
    cluster: str | None,
    cluster_options: list[str],
    checkpoint_path: Path | None,
    reference_directory: Path | None,
) -> None:
    """Run a suite's jobs, then print and write the tables. Failed jobs are reported last."""
    if ddp_process_count < 1:
        raise InputError(f"--ddp must be 1 or more, got {ddp_process_count}")
    suite = load_suite(suite_name)
    if checkpoint_path is None:
        suite = apply_overrides(suite.apply_selection(method_names, dataset_names, seeds), overrides)
        jobs = [job.with_ddp(ddp_process_count) for job in expand_suite(apply_sweeps(suite, sweeps, overrides))]
    elif sweeps:
        raise InputError("--checkpoint gives one run, so it does not take --sweep; repeat it with --set for each value")
    elif seeds or ddp_process_count > 1:
        raise InputError("--checkpoint trains nothing and gives one run, so it takes neither --seeds nor --ddp")
    else:
        suite = suite.apply_selection(None, dataset_names, None)
        jobs = create_checkpoint_jobs(suite, checkpoint_path, method_names, overrides)
    reference_records = load_reference_records(reference_directory, output_directory)
    executor = create_executor(cluster, cluster_options, ddp_process_count, output_directory)
    tracker = None
    if wandb_mode:
        from vadbench.benchmarks.tracking.tracker import WandbTracker

        tracker = WandbTracker(wandb_mode, output_directory)
        tracker.log_in()
    data_config = DataConfig(data_directory, None, allow_partial, boxes_directory, label_set)
    suite_result = run_jobs(jobs, output_directory, data_config, executor, tracker, force)
    if suite_result.runs:
        leaderboard = Leaderboard((run.record for run in suite_result.runs), reference_records.values())
        warn_of_unmatched_tables(leaderboard, reference_directory)
        print(leaderboard.format_markdown(has_not_run_tables=False), flush=True)
        tables = _write_locked_tables(suite_result.runs, output_directory, data_directory, reference_records)
        if tracker:
            tracker.export_summary(tables.files)
        _print_output_paths(suite_result.runs, output_directory, tables.page_path)
    suite_result.raise_failures()


def _write_locked_tables(
    runs: Sequence[Run], output_directory: Path, data_directory: Path | None, reference_records: RecordsByDirectory
) -> WrittenTables:
    """Write the tables under a lock, because several `bench` processes may share `output_directory`."""
    manifests = [run.data.manifest for run in runs if isinstance(run.data.manifest, DatasetManifest)]
    loaded_labels = {(manifest.name, manifest.label_set): manifest.labels for manifest in manifests}
    with FileLock(output_directory / LOCK_DIRECTORY / "tables"):
        return write_tables(
            output_directory, data_directory, loaded_labels, [run.directory for run in runs], reference_records
        )


def _print_output_paths(runs: Sequence[Run], output_directory: Path, page_path: Path) -> None:
    print()
    if superseded_count := sum(run.superseded_directory is not None for run in runs):
        print(f"Previous runs, {superseded_count} in all, have moved to {output_directory / SUPERSEDED_DIRECTORY}.")
    print(
        f"Records, scores, checkpoints and tables are in {output_directory}. Open {page_path} for the plots.",
        flush=True,
    )
