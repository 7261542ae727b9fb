"""The process pool: results, errors, the transfer of tasks, and the lifetime of workers."""

import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import psutil
import pytest
import torch

from vadbench.benchmarks import parallel
from vadbench.benchmarks.fork_server import is_single_threaded
from vadbench.benchmarks.parallel import WorkerError, map_and_time, map_in_processes, run_in_subprocess
from vadbench.benchmarks.task_pickling import pickle_tasks
from vadbench.datamodules.memory_map import BoundedMemoryMap
from vadbench.errors import InputError, format_user_error

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="videos are scored in worker processes only on Linux"),
]
TIMEOUT_SECONDS = 120

UNGUARDED_SCRIPT = """
import os
from vadbench.benchmarks import parallel

def get_pid_before_fork():
    return os.getpid()

print("started")
parallel.enable_worker_processes()
print("forked:", parallel._fork_server is not None)

def get_pid_after_fork():
    return os.getpid()

for function in (get_pid_before_fork, get_pid_after_fork):
    pids = parallel.map_in_processes({"a": function, "b": function}, 2).values()
    print(f"{function.__name__}:", os.getpid() in pids)
"""


@pytest.fixture(autouse=True)
def use_worker_processes(monkeypatch):
    monkeypatch.setattr(parallel, "use_worker_processes", True)


def raise_error(error_type):
    raise error_type("raised by the user's code")


def return_after(seconds, value):
    time.sleep(seconds)
    return value


def get_thread_counts():
    return torch.get_num_threads(), cv2.getNumThreads()


def write_pid_and_block():
    Path("pid.partial").write_text(str(os.getpid()))
    Path("pid.partial").rename("pid")
    time.sleep(TIMEOUT_SECONDS)


def raise_once_pid_is_written():
    while not Path("pid").exists():
        time.sleep(0.01)
    raise_error(InputError)


def map_to_pids():
    return os.getpid(), list(map_in_processes({"first": os.getpid, "second": os.getpid}, 2).values())


def allocate_megabytes(megabytes):
    array = np.ones(megabytes * 10**6, np.uint8)
    time.sleep(0.2)
    return len(array) // 10**6


class SlowToUnpickle:
    def __reduce__(self):
        return return_after, (1, int)


def test_results_are_in_the_order_of_the_tasks():
    tasks = {"slow": partial(return_after, 0.2, 1), "fast": partial(int, 2), "last": partial(int, 3)}
    assert list(map_in_processes(tasks, 2).items()) == [("slow", 1), ("fast", 2), ("last", 3)]


def test_tasks_run_in_other_processes():
    assert os.getpid() not in map_in_processes({"first": os.getpid, "second": os.getpid}, 2).values()


def test_a_single_task_runs_in_this_process():
    assert map_in_processes({"only": os.getpid}, 2) == {"only": os.getpid()}


def test_tasks_run_in_this_process_unless_workers_are_enabled(monkeypatch):
    monkeypatch.setattr(parallel, "use_worker_processes", False)
    assert set(map_in_processes({"first": os.getpid, "second": os.getpid}, 2).values()) == {os.getpid()}


def test_a_worker_has_one_thread_for_torch_and_for_opencv():
    assert map_in_processes({"first": get_thread_counts, "second": int}, 2)["first"] == (1, 1)


def test_a_worker_has_the_current_directory_and_environment(tmp_path):
    results = map_in_processes({"directory": Path.cwd, "cache": partial(os.getenv, "VADBENCH_CACHE")}, 2)
    assert results == {"directory": tmp_path, "cache": str(tmp_path / "cache")}


def test_the_measured_seconds_exclude_the_start_of_the_workers():
    _, seconds = map_and_time({"first": SlowToUnpickle(), "second": partial(time.sleep, 0.1)}, 2)
    assert 0.1 <= seconds < 1


def test_unpicklable_tasks_run_in_this_process_with_a_message(caplog):
    caplog.set_level(logging.INFO, "vadbench")
    assert map_in_processes({"first": lambda: os.getpid(), "second": int}, 2)["first"] == os.getpid()
    assert "Scoring one video at a time, because the task cannot be pickled" in caplog.text


@pytest.mark.parametrize("error_type", [ValueError, RuntimeError, KeyError, FileNotFoundError])
def test_a_bug_in_a_worker_keeps_its_traceback(error_type):
    with pytest.raises(WorkerError, match="in raise_error") as exception_info:
        map_in_processes({"first": partial(raise_error, error_type), "second": int}, 2)
    assert format_user_error(exception_info.value) is None


def test_an_input_error_in_a_worker_is_one_message():
    with pytest.raises(InputError) as exception_info:
        map_in_processes({"first": partial(raise_error, InputError), "second": int}, 2)
    assert format_user_error(exception_info.value) == "raised by the user's code"


def test_an_error_stops_the_other_workers():
    with pytest.raises(InputError, match="user's code"):
        map_in_processes({"blocked": write_pid_and_block, "failing": raise_once_pid_is_written}, 2)
    pid = int(Path("pid").read_text())
    deadline = time.monotonic() + 10
    while psutil.pid_exists(pid) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not psutil.pid_exists(pid)


def test_a_killed_worker_is_an_input_error():
    with pytest.raises(InputError, match="a scoring process was killed"):
        map_in_processes({"first": partial(signal.raise_signal, signal.SIGKILL), "second": int}, 2)


def test_run_in_subprocess_measures_the_peak_memory():
    _, baseline_megabytes = run_in_subprocess(allocate_megabytes, 0)
    result, peak_megabytes = run_in_subprocess(allocate_megabytes, 100)
    assert result == 100
    assert peak_megabytes - baseline_megabytes == pytest.approx(100, abs=20)


def test_a_multithreaded_subprocess_starts_workers_of_its_own(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    (subprocess_pid, worker_pids), _ = run_in_subprocess(map_to_pids)
    assert subprocess_pid not in worker_pids


def test_a_process_with_a_second_thread_is_not_single_threaded():
    stop_event = threading.Event()
    threading.Thread(target=stop_event.wait).start()
    try:
        assert not is_single_threaded()
    finally:
        stop_event.set()


def test_a_script_needs_no_main_guard():
    Path("script.py").write_text(UNGUARDED_SCRIPT)
    environment = os.environ | {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}
    command = [sys.executable, "-W", "always:This process:DeprecationWarning", "script.py"]
    process = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=TIMEOUT_SECONDS)
    assert process.stdout.splitlines() == [
        "started",
        "forked: True",
        "get_pid_before_fork: False",
        "get_pid_after_fork: True",
    ]
    assert "multi-threaded" not in process.stderr


@pytest.mark.parametrize("index", [None, np.s_[2:50], np.s_[::-2, 5:900:3]], ids=["whole", "slice", "strided"])
def test_a_memory_map_is_pickled_as_a_reference_to_its_file(rng, index):
    np.save("array.npy", rng.random((100, 1000)))
    array = BoundedMemoryMap.from_array(np.load("array.npy", mmap_mode="r"))
    view = array if index is None else array[index]
    pickled_view = pickle_tasks(view)
    restored_view = pickle.loads(pickled_view)
    assert len(pickled_view) < 1000
    assert type(restored_view) is type(view)
    assert np.array_equal(restored_view, view)
