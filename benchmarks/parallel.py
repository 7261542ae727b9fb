"""The process pool: worker processes from a fork server, with their tasks scheduled by `concurrent.futures`.

A worker receives all tasks once, so that a model which they share is pickled once, and is then sent one task name at a
time. It exits as soon as its connection closes, also in the middle of a task, and so never outlives its parent.
"""

import logging
import multiprocessing
import os
import pickle
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any, Self

import cv2
import torch
from tqdm import tqdm

from vadbench.benchmarks.fork_server import ForkServer, flush_standard_streams, is_single_threaded
from vadbench.benchmarks.machine import PeakMemory, keep_freed_memory
from vadbench.benchmarks.task_pickling import pickle_tasks
from vadbench.errors import InputError, format_user_error
from vadbench.lightning_modules.execution import select_device
from vadbench.progress import track_progress

type Tasks[Result] = Mapping[str, Callable[[], Result]]

STOP_MESSAGE = b""
logger = logging.getLogger("vadbench")

use_worker_processes = False  # whether `map_in_processes` starts any; see `enable_worker_processes`
_fork_server: ForkServer | None = None
_fork_server_lock = threading.Lock()


class WorkerError(Exception):
    """A programming error in a worker process. Its message is the worker's traceback."""


class WorkerKilledError(InputError):
    """A worker process exited before it returned its result."""


class TaskTransferError(WorkerError):
    """The tasks cannot be pickled, or the worker cannot unpickle them."""


def enable_worker_processes() -> None:
    """Let `map_in_processes` use worker processes, as the command line does. Without this, tasks run in the caller.

    Call it right after the imports. In a process that already has threads, the fork server has to repeat the imports.
    """
    global use_worker_processes, _fork_server
    if sys.platform != "linux":
        return
    use_worker_processes = True
    if _fork_server is None and is_single_threaded():
        _fork_server = ForkServer.from_current_process(_serve_tasks)
        PeakMemory.excluded_pids.add(_fork_server.pid)


def count_workers(max_worker_count: int, task_count: int) -> int:
    """Return the number of tasks that `map_in_processes` runs at a time. 1 means that they run in this process."""
    return max(min(max_worker_count, task_count), 1) if use_worker_processes else 1


def map_in_processes[Result](
    tasks: Tasks[Result], worker_count: int, description: str = "Scoring"
) -> dict[str, Result]:
    """Call `tasks` in single-threaded worker processes, and return their results by name, in the order of `tasks`.

    The calls are made in this process if `count_workers` is 1, or if the tasks cannot be sent to a worker, as when a
    method holds a lambda. Threads are no alternative, because scoring holds the GIL for much of its time.

    Args:
        tasks: Functions without arguments, by name.
        worker_count: The maximum number of worker processes.
        description: The label of the progress bar.

    Raises:
        InputError: A worker raised an error that the user can correct, or was killed.
        WorkerError: A worker raised any other error.
    """
    return map_and_time(tasks, worker_count, description)[0]


def map_and_time[Result](
    tasks: Tasks[Result], worker_count: int, description: str = "Scoring"
) -> tuple[dict[str, Result], float]:
    """Return the results of `map_in_processes`, and the elapsed seconds without the start and exit of the workers."""
    worker_count = count_workers(worker_count, len(tasks))
    if worker_count > 1:
        try:
            pool = ProcessPool(tasks, worker_count, WorkerConfig(thread_count=1))
        except TaskTransferError as error:
            logger.info("%s one video at a time, because %s", description, error)
        else:
            with pool:
                start_time = time.perf_counter()
                return pool.run_tasks(description), time.perf_counter() - start_time
    start_time = time.perf_counter()
    results = {name: function() for name, function in track_progress(tasks.items(), description, "videos")}
    return results, time.perf_counter() - start_time


def run_in_subprocess[Result](function: Callable[..., Result], *arguments: Any) -> tuple[Result, float]:
    """Call `function` in a new process, and return its result and its peak memory in megabytes.

    Errors are raised as by `map_in_processes`, or as `TaskTransferError`.
    """
    config = WorkerConfig(thread_count=torch.get_num_threads())
    name = getattr(function, "__qualname__", "the function")
    with ProcessPool({name: partial(_measure_peak_memory, function, *arguments)}, 1, config) as pool:
        return pool.run_task(name)


def _measure_peak_memory[Result](function: Callable[..., Result], *arguments: Any) -> tuple[Result, float]:
    with PeakMemory(select_device()) as memory:
        result = function(*arguments)
    return result, memory.megabytes


@dataclass(frozen=True)
class WorkerConfig:
    """The state that a worker sets before it unpickles its tasks. The defaults are this process's current state."""

    thread_count: int  # of torch; a worker with more than one may start workers of its own
    environment: dict[str, str] = field(default_factory=os.environ.copy)
    working_directory: str = field(default_factory=os.getcwd)
    module_search_path: list[str] = field(default_factory=lambda: list(sys.path))


class ProcessPool[Result]:
    """Worker processes that have loaded `tasks`. Leaving the context stops them, and abandons running tasks.

    Raises:
        TaskTransferError: The tasks cannot be sent to a worker.
    """

    def __init__(self, tasks: Tasks[Result], worker_count: int, config: WorkerConfig) -> None:
        try:
            pickled_tasks = pickle_tasks(dict(tasks))
        except Exception as error:  # a user's `__reduce__` or `__getstate__` can raise any type
            raise TaskTransferError(f"the task cannot be pickled for a worker process: {error}") from error
        self._task_names = list(tasks)
        self._idle_connections = SimpleQueue[Connection]()
        self._threads = ThreadPoolExecutor(worker_count)  # each thread waits for one worker
        with ExitStack() as stack:
            self._connections = [stack.enter_context(_start_worker()) for _ in range(worker_count)]
            for connection in self._connections:
                _send_request(connection, (config, pickled_tasks))
            for connection in self._connections:
                _receive_result(connection)
                self._idle_connections.put(connection)
            stack.callback(self._stop_workers)
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._cleanup.close()

    def run_task(self, name: str) -> Result:
        """Run one task on an idle worker, and return its result."""
        connection = self._idle_connections.get()
        try:
            _send_request(connection, name)
            result: Result = _receive_result(connection)
            return result
        finally:
            self._idle_connections.put(connection)

    def run_tasks(self, description: str) -> dict[str, Result]:
        """Run all tasks, with a progress bar labeled `description`. The first error is raised at once."""
        futures = {name: self._threads.submit(self.run_task, name) for name in self._task_names}
        with track_progress(futures, description, "videos") as progress_bar:
            for future in as_completed(futures.values()):
                future.result()
                progress_bar.update()
        return {name: future.result() for name, future in futures.items()}

    def interrupt_workers(self) -> None:
        """Make the workers exit, so that running tasks raise `WorkerKilledError`. Any thread may call this."""
        for connection in self._connections:
            with suppress(OSError):
                connection.send_bytes(STOP_MESSAGE)

    def _stop_workers(self) -> None:
        """Return only when the workers have exited, so that the caller can remove the files that they write."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        self.interrupt_workers()
        self._threads.shutdown()
        for connection in self._connections:
            with suppress(EOFError, OSError):
                while True:
                    connection.recv_bytes()


def _start_worker() -> Connection:
    global _fork_server
    if sys.platform != "linux":  # system libraries of macOS do not survive a fork, and Windows has none
        connection, worker_connection = multiprocessing.Pipe()
        with worker_connection:
            multiprocessing.get_context("spawn").Process(target=_serve_tasks, args=(worker_connection,)).start()
        return connection
    with _fork_server_lock:
        if _fork_server is not None:
            with suppress(ConnectionError):  # a killed server is replaced
                return _fork_server.fork_worker()
        _fork_server = ForkServer.from_new_interpreter(_serve_tasks)
        PeakMemory.excluded_pids.add(_fork_server.pid)
        return _fork_server.fork_worker()


def _send_request(connection: Connection, request: object) -> None:
    with suppress(ConnectionError):  # `_receive_result` reports the killed worker
        connection.send_bytes(pickle.dumps(request))


def _receive_result(connection: Connection) -> Any:
    try:
        reply = connection.recv_bytes()
    except (EOFError, OSError) as error:
        message = "a scoring process was killed; if memory ran out, set OMP_NUM_THREADS=1 to use fewer processes"
        raise WorkerKilledError(message) from error
    result, worker_error = pickle.loads(reply)
    if worker_error is not None:
        raise worker_error
    return result


def _serve_tasks(connection: Connection) -> None:
    """The main function of a worker. Each reply is a pickled (result, error) pair."""
    with suppress(EOFError, OSError):  # the parent has closed the connection
        request = connection.recv_bytes()
        try:
            tasks = _initialize_worker(*pickle.loads(request))
        except Exception as error:
            transfer_error = TaskTransferError(f"a worker process cannot unpickle the task: {error}")
            connection.send_bytes(pickle.dumps((None, transfer_error)))
            return
        del request
        task_names = SimpleQueue[str]()
        threading.Thread(target=_receive_task_names, args=(connection, task_names), daemon=True).start()
        connection.send_bytes(pickle.dumps((None, None)))
        while True:
            name = task_names.get()
            reply = _call_catching_errors(name, tasks[name])
            flush_standard_streams()
            connection.send_bytes(reply)


def _initialize_worker(config: WorkerConfig, pickled_tasks: bytes) -> Tasks[Any]:
    global use_worker_processes
    use_worker_processes = False
    os.environ.clear()
    os.environ.update(config.environment)
    os.chdir(config.working_directory)
    sys.path[:] = config.module_search_path
    keep_freed_memory()
    tqdm.set_lock(threading.RLock())  # the default lock is a named semaphore, which `os._exit` would leak
    torch.set_num_threads(1)  # no thread pool may start before the fork server does
    tasks: Tasks[Any] = pickle.loads(pickled_tasks)
    if config.thread_count > 1:
        enable_worker_processes()
        torch.set_num_threads(config.thread_count)
    else:
        cv2.setNumThreads(1)
    return tasks


def _receive_task_names(connection: Connection, task_names: SimpleQueue[str]) -> None:
    """Forward the parent's requests, and exit the process when the parent stops it or dies."""
    with suppress(EOFError, OSError):
        while (request := connection.recv_bytes()) != STOP_MESSAGE:
            task_names.put(pickle.loads(request))
    os._exit(0)


def _call_catching_errors(name: str, function: Callable[[], object]) -> bytes:
    """Return the reply for a task. Errors are classified here, because pickling drops their tracebacks."""
    try:
        return pickle.dumps((function(), None))
    except Exception as error:
        traceback_text = f"in the worker process for {name}:\n{traceback.format_exc().rstrip()}"
        message = format_user_error(error)
        if message is None:
            return pickle.dumps((None, WorkerError(traceback_text)))
        input_error = InputError(message)
        input_error.add_note(traceback_text)  # shown by --debug
        return pickle.dumps((None, input_error))
