"""The runner: it executes a list of jobs, in this process or in others. A failed job stops no other."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from vadbench.benchmarks import machine
from vadbench.benchmarks.data_config import BenchmarkDataModule, DataConfig
from vadbench.benchmarks.job_execution import FinishedRun, execute_job
from vadbench.benchmarks.jobs import Job
from vadbench.benchmarks.sweep_reuse import adopt_stored_row_names, find_weight_reusing_indices
from vadbench.benchmarks.tasks import create_task
from vadbench.datamodules.registry import DATASETS
from vadbench.errors import format_user_error, raise_collected_errors
from vadbench.filesystem import ensure_writable
from vadbench.leaderboard.evaluation.grading import build_dataset_metadata
from vadbench.leaderboard.records import AnomalyRecord, ClassificationRecord, write_record
from vadbench.leaderboard.run_directory import LOCK_DIRECTORY, RunKey, select_run_directory
from vadbench.leaderboard.source_names import assign_dataset_name, assign_suite_name

if TYPE_CHECKING:
    from vadbench.benchmarks.tracking.tracker import WandbTracker

JobResult = FinishedRun | str  # or the error message of a failed run
logger = logging.getLogger("vadbench")


@dataclass(frozen=True, eq=False)
class JobInvocation:
    """A job with everything that another process needs to execute it."""

    job: Job
    data: BenchmarkDataModule
    output_directory: Path
    forced_at_ns: int | None = None  # with --force, the file system time before which no run is reused
    is_debug: bool = False  # whether every error is logged with its traceback
    tracker: "WandbTracker | None" = None

    def __call__(self, should_wait: bool = True) -> JobResult:
        """Execute the job. If another runner holds its lock and `should_wait` is false, raise `Timeout`."""
        job = self.job
        key = RunKey.from_names(job.suite, build_dataset_metadata(self.data.manifest), job.protocol, job.row, job.seed)
        machine.keep_freed_memory()
        with FileLock(key.get_lock_path(self.output_directory), blocking=should_wait):
            try:
                run_directory = select_run_directory(self.output_directory, key)
                finished_run = self._execute(run_directory)
                if job.sweep and not finished_run.record.sweep:  # --set has produced this grid point earlier
                    finished_run.record.sweep = job.sweep
                    write_record(run_directory, finished_run.record)
                return finished_run
            except Exception as error:
                user_message = format_user_error(error)
                message = user_message or f"{type(error).__name__}: {error}"
                logger.error("  failed: %s", message, exc_info=user_message is None or self.is_debug)
                return message

    def create_run(self, finished_run: FinishedRun) -> "Run":
        return Run(self.job, self.data, *finished_run)

    def _execute(self, run_directory: Path) -> FinishedRun:
        task = create_task(self.job, self.data)
        if self.tracker is None:
            return execute_job(task, self.output_directory, run_directory, self.forced_at_ns)
        with self.tracker.track_task(task, run_directory) as live_run:
            finished_run = execute_job(task, self.output_directory, run_directory, self.forced_at_ns, live_run)
            live_run.finish(self.create_run(finished_run))
        return finished_run


Executor = Callable[[Sequence[JobInvocation]], Iterator[tuple[JobInvocation, JobResult]]]


@dataclass(frozen=True)
class Run:
    """A finished run, with the job and the data that produced it."""

    job: Job
    data: BenchmarkDataModule
    directory: Path
    record: AnomalyRecord | ClassificationRecord
    superseded_directory: Path | None = None  # where the run that it replaced has moved


@dataclass(frozen=True)
class SuiteResult:
    """The finished runs of a list of jobs, and an error message for each failed one."""

    runs: list[Run]
    failures: list[str]

    def raise_failures(self) -> None:
        """Raise one `InputError` that lists the failed runs, if there are any."""
        job_count = len(self.failures) + len(self.runs)
        raise_collected_errors(self.failures, f"{len(self.failures)} of {job_count} runs failed")


def run_sequentially(tasks: Sequence[JobInvocation]) -> Iterator[tuple[JobInvocation, JobResult]]:
    """Execute `tasks` in this process. One that another runner has locked is deferred, and then waited for."""
    pending = deque(enumerate(tasks, 1))
    deferred_tasks = set()
    while pending:
        task_number, task = pending.popleft()
        logger.info("[%d/%d] %s", task_number, len(tasks), task.job)
        try:
            yield task, task(should_wait=task in deferred_tasks)
        except Timeout:
            logger.info("  deferred, because another runner holds its lock")
            deferred_tasks.add(task)
            pending.append((task_number, task))


def run_jobs(
    jobs: list[Job],
    output_directory: Path,
    data_config: DataConfig,
    executor: Executor = run_sequentially,
    tracker: "WandbTracker | None" = None,
    force: bool = False,
) -> SuiteResult:
    """Execute `jobs`, and return their runs and failures.

    Args:
        jobs: The jobs, as `expand_suite` returns them.
        output_directory: Receives a directory for each run.
        data_config: Where the datasets, the cache and imported boxes are.
        executor: Executes the jobs, in this process or in others.
        tracker: With --wandb, logs each run while it trains, or else exports it from this process.
        force: Whether finished runs are trained again.
    """
    for job in {job.method: job for job in jobs}.values():
        job.compute_code_digest()  # reads the code that is loaded now, before its files can be edited
    jobs_with_data = data_config.open(jobs)
    ensure_writable(output_directory / LOCK_DIRECTORY)
    _assign_dataset_names(jobs_with_data, output_directory)
    suite_names = {
        (suite, suite_file): assign_suite_name(output_directory, suite, suite_file)
        for suite, suite_file in dict.fromkeys((job.suite, job.suite_file) for job in jobs)
    }
    forced_at_ns = _get_file_system_time_ns(output_directory) if force else None
    is_debug = logger.isEnabledFor(logging.DEBUG)
    named_jobs = adopt_stored_row_names(
        [replace(job, suite=suite_names[job.suite, job.suite_file]) for job, _ in jobs_with_data],
        [data.manifest.name for _, data in jobs_with_data],
        output_directory,
    )
    tasks = [
        JobInvocation(job, data, output_directory, forced_at_ns, is_debug, tracker)
        for job, (_, data) in zip(named_jobs, jobs_with_data, strict=True)
    ]
    suite_result = SuiteResult(runs=[], failures=[])
    for task, result in _execute_in_stages(executor, tasks):
        if isinstance(result, str):
            suite_result.failures.append(f"{task.job}: {result}")
            continue
        run = task.create_run(result)
        if run.superseded_directory is not None:
            logger.info("  the previous run has moved to %s", run.superseded_directory)
        suite_result.runs.append(run)
        if tracker is not None:
            tracker.export_run(run)
    return suite_result


def _execute_in_stages(executor: Executor, tasks: list[JobInvocation]) -> Iterator[tuple[JobInvocation, JobResult]]:
    """Execute the grid points that reuse weights last, because concurrent ones would each train those weights."""
    indices = set() if executor is run_sequentially else find_weight_reusing_indices([task.job for task in tasks])
    yield from executor([task for index, task in enumerate(tasks) if index not in indices])
    if indices:
        logger.info("%d more runs reuse the weights of those above", len(indices))
        yield from executor([tasks[index] for index in sorted(indices)])


def _assign_dataset_names(jobs_with_data: list[tuple[Job, BenchmarkDataModule]], output_directory: Path) -> None:
    """Rename the manifest of each labeled directory whose name another directory has in `output_directory`."""
    directories = {data: Path(job.dataset) for job, data in jobs_with_data if job.dataset not in DATASETS}
    names = {directory: data.manifest.name.casefold() for data, directory in directories.items()}
    name_counts = Counter(names.values())
    for data, directory in directories.items():
        is_ambiguous = name_counts[names[directory]] > 1
        data.manifest.name = assign_dataset_name(
            output_directory, build_dataset_metadata(data.manifest), directory, is_ambiguous
        )


def _get_file_system_time_ns(output_directory: Path) -> int:
    """Return the time by the clock that stamps the records, which on a cluster is the file server's."""
    clock_path = output_directory / LOCK_DIRECTORY / "clock"
    clock_path.touch()
    return clock_path.stat().st_mtime_ns
