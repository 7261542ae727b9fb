"""Choosing where runs execute: in this process, on each GPU of this machine, or on a cluster."""

import logging
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from queue import SimpleQueue

import torch

from vadbench.benchmarks.overrides import parse_override
from vadbench.benchmarks.parallel import ProcessPool, WorkerConfig, WorkerError, WorkerKilledError
from vadbench.benchmarks.runner import Executor, JobInvocation, JobResult, run_sequentially
from vadbench.errors import InputError

VISIBLE_DEVICES_VARIABLE = "CUDA_VISIBLE_DEVICES"
INTERRUPT_INTERVAL_SECONDS = 0.1
logger = logging.getLogger("vadbench")


def create_executor(
    cluster: str | None, cluster_options: Sequence[str], ddp_process_count: int, output_directory: Path
) -> Executor:
    """Return the function that executes tasks, after validating the options.

    Args:
        cluster: The name of a submitit executor, or None for this machine.
        cluster_options: The NAME=VALUE arguments of `--cluster-set`.
        ddp_process_count: The number of processes that train each run.
        output_directory: The benchmark's output directory, which receives a cluster's logs.
    """
    if cluster:
        if find_spec("submitit") is None:
            raise InputError("--cluster needs submitit: run pip install '.[slurm]' in a checkout of vadbench")
        from vadbench.benchmarks.cluster import ClusterExecutor

        overrides = dict(parse_override("--cluster-set", option) for option in cluster_options)
        return ClusterExecutor(cluster, overrides, output_directory / "submitit").run_tasks
    if cluster_options:
        raise InputError("--cluster-set needs --cluster")
    gpu_count = torch.cuda.device_count()
    if 0 < gpu_count < ddp_process_count:
        raise InputError(f"--ddp {ddp_process_count} needs {ddp_process_count} GPUs, but there are {gpu_count}")
    if gpu_count < 2 or ddp_process_count > 1:
        return run_sequentially
    if VISIBLE_DEVICES_VARIABLE in os.environ:
        gpu_ids = os.environ[VISIBLE_DEVICES_VARIABLE].split(",")[:gpu_count]
    else:
        gpu_ids = [str(gpu_index) for gpu_index in range(gpu_count)]
    return partial(_run_on_gpus, gpu_ids)


def _run_on_gpus(gpu_ids: list[str], tasks: Sequence[JobInvocation]) -> Iterator[tuple[JobInvocation, JobResult]]:
    """Run each task in a new process with one visible GPU, so that a crash affects no other task."""
    thread_count = max(torch.get_num_threads() // len(gpu_ids), 1)
    running_pools: set[ProcessPool[JobResult]] = set()
    free_gpu_ids = SimpleQueue[str]()
    for gpu_id in gpu_ids:
        free_gpu_ids.put(gpu_id)

    def run_task(task_number: int, task: JobInvocation) -> tuple[JobInvocation, JobResult]:
        gpu_id = free_gpu_ids.get()
        logger.info("[%d/%d] %s, on GPU %s", task_number, len(tasks), task.job, gpu_id)
        config = WorkerConfig(thread_count, environment=os.environ | {VISIBLE_DEVICES_VARIABLE: gpu_id})
        try:
            with ProcessPool({str(task.job): task}, 1, config) as pool:
                running_pools.add(pool)
                return task, pool.run_task(str(task.job))
        except WorkerKilledError:
            return task, "its process died"
        except (InputError, WorkerError) as error:
            return task, str(error)
        finally:
            free_gpu_ids.put(gpu_id)

    thread_pool = ThreadPoolExecutor(len(gpu_ids))
    futures = [thread_pool.submit(run_task, task_number, task) for task_number, task in enumerate(tasks, 1)]
    try:
        for future in as_completed(futures):
            yield future.result()
    finally:
        thread_pool.shutdown(wait=False, cancel_futures=True)
        # Workers ignore Ctrl-C. The loop also interrupts a worker that was still starting.
        while not all(future.done() for future in futures):
            for pool in running_pools.copy():
                pool.interrupt_workers()
            wait(futures, INTERRUPT_INTERVAL_SECONDS)
