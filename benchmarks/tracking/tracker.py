"""One W&B run for each benchmark run: live while it trains, or exported from its files afterwards.

A result is on disk before it is sent, and this module imports `wandb` only inside a `CallGuard`, so no failure of W&B
loses a result.
"""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pytorch_lightning as pl
from pydantic import BaseModel
from pytorch_lightning.loggers import Logger

from vadbench.benchmarks.data_config import BenchmarkDataModule
from vadbench.benchmarks.runner import Run
from vadbench.benchmarks.tasks import BenchmarkTask
from vadbench.benchmarks.tracking.disabled_logger import DisabledWandbLogger
from vadbench.benchmarks.tracking.guard import CallGuard
from vadbench.benchmarks.tracking.loggers import (
    GuardedWandbLogger,
    is_first_fold,
    read_history_rows,
)
from vadbench.benchmarks.tracking.run_config import (
    build_job_config,
    build_run_config,
    build_run_names,
    compute_text_digest,
)
from vadbench.benchmarks.tracking.samples import SamplePredictions
from vadbench.errors import InputError
from vadbench.filesystem import write_text
from vadbench.leaderboard.records import RECORD_FILE, format_json, read_json
from vadbench.leaderboard.run_directory import LOG_DIRECTORY

if TYPE_CHECKING:
    from vadbench.benchmarks.tracking.client import WandbClient

UPLOAD_TIMEOUT_SECONDS = 600
logger = logging.getLogger("vadbench")


class UnfinishedRun(BaseModel):
    """Identifies a W&B run that lacks its final metrics, so that a later attempt continues it."""

    project: str
    run_id: str
    training_digest: str | None
    work_directory_name: str | None = None  # differs between forced trainings with one digest


class WandbTracker:
    """The W&B destination of a benchmark. It holds no connection, so it can be pickled for the process of a job.

    Args:
        mode: "offline" only writes files, for a later `wandb sync`.
        output_directory: The benchmark's output directory.
    """

    def __init__(self, mode: Literal["online", "offline"], output_directory: Path) -> None:
        self.mode = mode
        self.project = os.environ.get("WANDB_PROJECT", "vadbench")
        self._output_directory = output_directory
        self._is_available = True  # False after a failed login or a timeout, which each run would wait for again

    def log_in(self) -> None:
        """Log in before the first run. After a failure nothing is sent."""
        guard = CallGuard("the runs")
        with self.connect(guard) as client:
            if client is not None:
                guard.call(client.log_in)
        self._is_available = not guard.failure_count

    @contextmanager
    def track_task(self, task: BenchmarkTask[Any], run_directory: Path) -> Iterator["LiveRun"]:
        """Yield the live run of `task`, in the process that executes it. W&B starts only if the task trains."""
        with ExitStack() as exit_stack:
            yield LiveRun(self, task, run_directory, exit_stack)

    def export_run(self, run: Run) -> None:
        """Export `run` from its files, unless its record has been sent to this project in this mode."""
        guard = CallGuard(str(run.job))
        if not self._is_available or guard.call(partial(self._is_exported, run)):
            return
        with self.connect(guard) as client:
            if client is not None:
                guard.call(partial(self._upload_run, client, run), UPLOAD_TIMEOUT_SECONDS)

    def export_summary(self, files: Mapping[str, str]) -> None:
        """Export the CSV tables among `files` (content by name)."""
        if not self._is_available:
            logger.warning("The export to W&B is incomplete; check `wandb login` and repeat the command")
        guard = CallGuard("the leaderboard")
        with self.connect(guard) as client:
            if client is not None:
                guard.call(partial(client.upload_leaderboard, files), UPLOAD_TIMEOUT_SECONDS)

    @contextmanager
    def connect(self, guard: CallGuard) -> Iterator["WandbClient | None"]:
        """Yield a client for the duration of the block, or None if W&B is unavailable."""
        client = guard.call(self._create_client) if self._is_available else None
        try:
            yield client
        finally:
            if client is not None:
                # After a timeout `guard` skips calls, but W&B's exit handler would wait for the service without one.
                closing_guard = CallGuard("the remaining data")
                closing_guard.call(client.close)
                guard.has_timed_out |= closing_guard.has_timed_out
            if guard.has_timed_out:
                self._is_available = False

    def read_unfinished_run(self, run_directory: Path) -> UnfinishedRun | None:
        """Return the W&B run in this project that an earlier attempt has left unfinished."""
        with suppress(InputError, OSError):
            unfinished_run = read_json(self._get_unfinished_path(run_directory), UnfinishedRun)
            if unfinished_run.project == self.project:
                return unfinished_run
        return None

    def write_unfinished_run(self, run_directory: Path, unfinished_run: UnfinishedRun) -> None:
        write_text(self._get_unfinished_path(run_directory), format_json(unfinished_run))

    def finish_run(self, wandb_run: Any, run: Run, results: dict[str, Any], needs_history: bool) -> None:
        """Log `results`, after the CSV logs if `needs_history`, finish `wandb_run`, and mark `run` as exported."""
        if needs_history:
            for fold_directory in sorted(run.directory.glob("fold-[0-9]*/")) or [run.directory]:
                fold_path = fold_directory.relative_to(run.directory)
                for row in read_history_rows(fold_directory / LOG_DIRECTORY, fold_path):
                    wandb_run.log(row)
        wandb_run.config.update(build_run_config(run.record), allow_val_change=True)
        wandb_run.log(results)
        wandb_run.finish()
        write_text(self._get_marker_path(run.directory), self._compute_export_digest(run))
        self._get_unfinished_path(run.directory).unlink(missing_ok=True)

    def _create_client(self) -> "WandbClient":
        from vadbench.benchmarks.tracking.client import WandbClient

        return WandbClient(self.mode, self.project, self._output_directory, UPLOAD_TIMEOUT_SECONDS)

    def _upload_run(self, client: "WandbClient", run: Run) -> None:
        results = client.build_results(run)  # first, so that its failure leaves no incomplete W&B run
        digest = run.record.training.digest if run.record.training else None
        previous_run = self.read_unfinished_run(run.directory)
        run_id = previous_run.run_id if previous_run and previous_run.training_digest == digest else None
        names = build_run_names(run.record.suite, run.directory, run.record.sweep)
        wandb_run = client.open_run(run_id, config=build_run_config(run.record), **names)
        unfinished_run = UnfinishedRun(project=self.project, run_id=wandb_run.id, training_digest=digest)
        self.write_unfinished_run(run.directory, unfinished_run)
        self.finish_run(wandb_run, run, results, needs_history=True)

    def _is_exported(self, run: Run) -> bool:
        marker_path = self._get_marker_path(run.directory)
        return marker_path.exists() and marker_path.read_text(encoding="utf-8") == self._compute_export_digest(run)

    def _compute_export_digest(self, run: Run) -> str:
        return compute_text_digest(self.project + (run.directory / RECORD_FILE).read_text(encoding="utf-8"))

    def _get_marker_path(self, run_directory: Path) -> Path:
        return run_directory / f".wandb-{self.mode}"

    def _get_unfinished_path(self, run_directory: Path) -> Path:
        return run_directory / f".wandb-{self.mode}-unfinished"


class LiveRun:
    """The W&B run of a job that trains, shared by its folds. `WandbTracker.track_task` creates it."""

    def __init__(
        self, tracker: WandbTracker, task: BenchmarkTask[Any], run_directory: Path, exit_stack: ExitStack
    ) -> None:
        self._exit_stack = exit_stack
        self._tracker = tracker
        self._task = task
        self._run_directory = run_directory
        self._guard = CallGuard(str(task.job))
        self._client: WandbClient | None = None
        self._wandb_run: Any = None

    def start(self, work_directory: Path, digest: str) -> None:
        """Open the W&B run of the training in `work_directory`: that of an interrupted attempt, or a new one."""
        self._client = self._exit_stack.enter_context(self._tracker.connect(self._guard))
        if self._client is not None:
            self._wandb_run = self._guard.call(partial(self._open_run, self._client, work_directory, digest))

    def create_loggers_and_callbacks(
        self, fold_path: Path, data: BenchmarkDataModule
    ) -> tuple[list[Logger], list[pl.Callback]]:
        """Return those of one fold. Only the first fold logs samples, which limits the number of frames sent."""
        wandb_logger = None
        if self._wandb_run is not None:
            wandb_logger = self._guard.call(partial(GuardedWandbLogger, self._wandb_run, self._guard, fold_path))
        if wandb_logger is None:
            return [DisabledWandbLogger(self._run_directory)], []
        if not is_first_fold(fold_path):
            return [wandb_logger], []
        return [wandb_logger], [SamplePredictions(self._task.job, data, wandb_logger)]

    def finish(self, run: Run) -> None:
        """Add the results of `run`, which is complete on disk. After a failure, `export_run` continues the W&B run."""
        if self._client is not None and self._wandb_run is not None:
            self._guard.call(partial(self._upload_results, self._client, run), UPLOAD_TIMEOUT_SECONDS)

    def _open_run(self, client: "WandbClient", work_directory: Path, digest: str) -> Any:
        job = self._task.job
        previous_run = self._tracker.read_unfinished_run(self._run_directory)
        is_resumed = previous_run is not None and previous_run.work_directory_name == work_directory.name
        wandb_run = client.open_run(
            previous_run.run_id if previous_run and is_resumed else None,
            config=build_job_config(job, self._task.data.manifest.name),
            **build_run_names(job.suite, self._run_directory, job.sweep),
        )
        if not is_resumed:
            unfinished_run = UnfinishedRun(
                project=self._tracker.project,
                run_id=wandb_run.id,
                training_digest=digest,
                work_directory_name=work_directory.name,
            )
            self._tracker.write_unfinished_run(self._run_directory, unfinished_run)
        # An interrupted attempt may have run without W&B. Offline, a killed one loses the rows that W&B had buffered.
        if not is_resumed or self._tracker.mode == "offline":
            for fold_path in self._task.get_folds():
                for row in read_history_rows(work_directory / fold_path, fold_path):
                    wandb_run.log(row)
        return wandb_run

    def _upload_results(self, client: "WandbClient", run: Run) -> None:
        needs_history = self._guard.failure_count > 0
        self._tracker.finish_run(self._wandb_run, run, client.build_results(run), needs_history)
