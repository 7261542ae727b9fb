"""Submitting runs to a cluster through submitit, an optional dependency."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError
from submitit.helpers import DelayedSubmission
from submitit.slurm.slurm import SlurmInfoWatcher

from vadbench.benchmarks.parallel import enable_worker_processes
from vadbench.benchmarks.runner import JobInvocation, JobResult
from vadbench.errors import InputError

DEFAULT_PARAMETERS = {"name": "vadbench", "timeout_min": 720, "cpus_per_task": 4, "mem_gb": 16}
POLL_INTERVAL_SECONDS = 2
MAX_SACCT_INTERVAL_SECONDS = 600
# PREEMPTED is absent because a preempted job is requeued.
TERMINAL_SLURM_STATES = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "TIMEOUT",
)
logger = logging.getLogger("vadbench")


class TerminalStateWatcher(SlurmInfoWatcher):
    """Treats a job as finished only in a terminal state.

    submitit lists the active states instead, omits some (SUSPENDED, CONFIGURING, RESIZING and others), and never
    queries a job again once it has counted it as finished.
    """

    def is_done(self, job_id: str, mode: str = "standard") -> bool:
        # A state may have a suffix, as in "CANCELLED by 1000".
        return self.get_state(job_id, mode=mode).upper().startswith(TERMINAL_SLURM_STATES)


@dataclass(frozen=True)
class RequeueableTask:
    """submitit calls `checkpoint` on a timeout or a preemption. The task then resumes from its own checkpoint."""

    task: JobInvocation

    def __call__(self) -> JobResult:
        enable_worker_processes()
        return self.task()

    def checkpoint(self) -> DelayedSubmission:
        return DelayedSubmission(self)


@dataclass(frozen=True)
class ClusterExecutor:
    """Submits one job array for each GPU count, and waits for the results.

    Attributes:
        cluster: "slurm" or "local".
        overrides: Parameters of submitit's `AutoExecutor`, which replace `DEFAULT_PARAMETERS`.
        log_directory: Where submitit writes scripts, logs and results.
    """

    cluster: str
    overrides: Mapping[str, Any]
    log_directory: Path

    def __post_init__(self) -> None:
        self._create_executor(gpu_count=1)  # rejects invalid overrides before any data is loaded

    def run_tasks(self, tasks: Sequence[JobInvocation]) -> Iterator[tuple[JobInvocation, JobResult]]:
        """Yield each task with its result, in order of completion."""
        pending_jobs, submission_errors = self._submit_tasks(tasks)
        if submission_errors and not pending_jobs:
            raise InputError(next(iter(submission_errors.values())))
        logger.info(
            "%d runs are submitted, and continue if you stop this command. Their logs are in %s",
            len(pending_jobs),
            self.log_directory,
        )
        yield from submission_errors.items()
        while pending_jobs:
            time.sleep(POLL_INTERVAL_SECONDS)
            for task in [task for task, job in pending_jobs.items() if job.done()]:
                job = pending_jobs.pop(task)
                logger.info("[%d/%d] %s has ended", len(tasks) - len(pending_jobs), len(tasks), task.job)
                yield task, _get_job_result(job)

    def _submit_tasks(
        self, tasks: Sequence[JobInvocation]
    ) -> tuple[dict[JobInvocation, submitit.Job[JobResult]], dict[JobInvocation, str]]:
        """Return the job of each accepted task, and the error message of each rejected one."""
        tasks_by_gpu_count = defaultdict(list)
        for task in tasks:
            gpu_count = task.job.process_count if task.job.uses_gpu else 0
            tasks_by_gpu_count[gpu_count].append(task)
        jobs: dict[JobInvocation, submitit.Job[JobResult]] = {}
        error_messages: dict[JobInvocation, str] = {}
        for gpu_count, array_tasks in sorted(tasks_by_gpu_count.items()):
            try:
                array_jobs = self._create_executor(gpu_count).submit_array(list(map(RequeueableTask, array_tasks)))
            except FailedJobError as error:
                message = f"the cluster rejected the runs with {gpu_count} GPUs each: {error}"
                error_messages.update(dict.fromkeys(array_tasks, message))
            else:
                jobs.update(zip(array_tasks, array_jobs, strict=True))
        if self.cluster == "slurm":
            watcher = TerminalStateWatcher(MAX_SACCT_INTERVAL_SECONDS)
            for job in jobs.values():
                job.watcher = watcher
                watcher.register_job(job.job_id)
        return jobs, error_messages

    def _create_executor(self, gpu_count: int) -> submitit.AutoExecutor:
        parameters: dict[str, Any] = {**DEFAULT_PARAMETERS, **self.overrides}
        if gpu_count == 0:
            parameters = _remove_gpu_parameters(parameters)
        elif self.cluster == "slurm" and not _has_gpu_request(parameters):
            parameters["gpus_per_node"] = gpu_count
        try:
            executor = submitit.AutoExecutor(self.log_directory, self.cluster)
            executor.update_parameters(**parameters)
        except (AssertionError, NameError, RuntimeError, ValueError) as error:
            raise InputError(f"--cluster {self.cluster}: {error}") from error
        return executor


def _has_gpu_request(parameters: Mapping[str, Any]) -> bool:
    """Return True if a parameter allocates GPUs, as `gpus_per_node` and `gres=gpu:1` do, and `mem_per_gpu` does not."""
    for name, value in parameters.items():
        if "gpus" in name or (name.endswith("gres") and "gpu" in str(value)):
            return True
        if isinstance(value, Mapping) and _has_gpu_request(value):
            return True
    return False


def _remove_gpu_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return `parameters` without those that allocate or depend on GPUs, also inside `slurm_additional_parameters`."""
    cpu_parameters: dict[str, Any] = {}
    for name, value in parameters.items():
        if isinstance(value, Mapping):
            cpu_parameters[name] = _remove_gpu_parameters(value)
        elif name.endswith("gres"):
            if resources := [resource for resource in str(value).split(",") if "gpu" not in resource]:
                cpu_parameters[name] = ",".join(resources)
        elif "gpu" not in name:
            cpu_parameters[name] = value
    return cpu_parameters


def _get_job_result(job: submitit.Job[JobResult]) -> JobResult:
    try:
        return job.result()
    except Exception:  # the job was killed, timed out or lost its node
        return f"its job {job.job_id} ended without a result (state {job.state}); see {job.paths.stderr}"
