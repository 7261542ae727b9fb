"""The environment of a run: its commit, library versions, hardware and peak memory."""

import ctypes
import json
import platform
import re
import subprocess
import threading
from contextlib import suppress
from importlib import metadata
from itertools import count
from pathlib import Path
from typing import ClassVar, Self

import psutil
import torch

from vadbench.leaderboard.records import Environment

RECORDED_LIBRARIES = (
    "vadbench",
    "torch",
    "pytorch-lightning",
    "torchmetrics",
    "numpy",
    "scipy",
    "pillow",
    "opencv-python-headless",
)

# The parameter numbers of glibc's `mallopt`, and their values.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
TRIM_THRESHOLD_BYTES = 2**28
MMAP_THRESHOLD_BYTES = 2**25

MEMORY_SAMPLE_INTERVAL_SECONDS = 0.05
CHILD_SAMPLE_STRIDE = 10  # children are measured in every tenth sample, because that walks their page tables


def describe_environment(device: torch.device, precision: str) -> Environment:
    """Return the environment for the record of a run on `device`."""
    versions = {"python": platform.python_version()}
    for library in RECORDED_LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    hardware = describe_hardware(device)
    return Environment(commit=get_commit(), libraries=versions, hardware=hardware, precision=precision)


def describe_hardware(device: torch.device) -> str:
    """Return the processor model and torch's thread count, after the GPU model if `device` is a GPU."""
    processor_name = platform.processor() or platform.machine()
    with suppress(OSError):
        if match := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            processor_name = match[1]
    cpu_description = f"{processor_name}, {torch.get_num_threads()} threads"
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)} with {cpu_description}"
    return cpu_description


def keep_freed_memory() -> None:
    """Make glibc retain up to 256 MB of freed memory, so that reallocating a large tensor causes no page faults."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, TRIM_THRESHOLD_BYTES)
        libc.mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)


def get_commit() -> str | None:
    """Return the commit of the checkout that this code runs from, or of the git URL that it was installed from.

    The suffix "-modified" marks uncommitted changes to source or suite files. None means that the commit is unknown.
    """
    checkout_directory = Path(__file__).resolve().parents[1]
    if not (checkout_directory / ".git").exists():
        origin = json.loads(metadata.distribution("vadbench").read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id")

    def run_git(*arguments: str) -> str:
        command = ["git", *arguments]
        return subprocess.run(command, cwd=checkout_directory, capture_output=True, text=True, check=True).stdout

    try:
        modified_files = run_git("status", "--porcelain", "--", "*.py", "*.yaml", ":!tests")
        commit = run_git("rev-parse", "HEAD").strip()
    except (OSError, subprocess.CalledProcessError):
        return None
    return f"{commit}-modified" if modified_files else commit


class PeakMemory:
    """A context that samples the memory of this process and its descendants.

    Attributes:
        megabytes: The peak of this process's resident memory plus its descendants' unshared memory. On a GPU, torch's
            peak allocation is added on exit.
        excluded_pids: Idle descendants that are not measured.
    """

    excluded_pids: ClassVar[set[int]] = set()

    def __init__(self, device: torch.device) -> None:
        self.megabytes = 0.0
        self._device = device
        self._stop_event = threading.Event()
        self._sampling_thread = threading.Thread(target=self._sample_until_stopped, daemon=True)

    def __enter__(self) -> Self:
        if self._device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self._device)
        self._sampling_thread.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._stop_event.set()
        self._sampling_thread.join()
        if self._device.type == "cuda":
            self.megabytes += round(torch.cuda.max_memory_allocated(self._device) / 1e6)

    def _sample_until_stopped(self) -> None:
        process = psutil.Process()
        child_bytes = 0
        for sample_count in count(1):
            if sample_count % CHILD_SAMPLE_STRIDE == 0:
                with suppress(psutil.Error):
                    children = (child for child in process.children(True) if child.pid not in self.excluded_pids)
                    child_bytes = sum(child.memory_full_info().uss for child in children)
            self.megabytes = max(self.megabytes, round((process.memory_info().rss + child_bytes) / 1e6))
            if self._stop_event.wait(MEMORY_SAMPLE_INTERVAL_SECONDS):
                return
