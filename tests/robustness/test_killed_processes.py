"""Commands in a separate process that is killed or runs out of memory."""

import functools
import itertools
import multiprocessing
import os
import random
import resource
import shutil
import signal
import sys
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import psutil
import pytest
import torch

from vadbench.benchmarks import parallel, training
from vadbench.benchmarks.camera.model import CameraModel
from vadbench.benchmarks.camera.session import ScoringSession
from vadbench.benchmarks.cli import main
from vadbench.datamodules.registry import DATASETS
from vadbench.leaderboard.records import LEGACY_STAGING_DIRECTORY
from vadbench.lightning_modules import base
from vadbench.lightning_modules.execution import Execution
from vadbench.lightning_modules.frame_difference import FrameDifference

from helpers.miniature import TINY_SETTINGS
from helpers.scenes import generate_video, write_video

pytestmark = pytest.mark.skipif(sys.platform != "linux" or torch.cuda.is_available(), reason="needs Linux and no GPU")

TIMEOUT_SECONDS = 60
KILL_COUNT = 2  # for each command
FILE_CHANGE_LOG = Path("file-changes")  # has one byte for each change
STANDARD_ERROR_LOG = Path("standard-error")
REPORT_FILES = "scores.csv", "events.csv", "health.csv", "report.html"
PRELOADED_MODULES = [
    __name__,
    "torch._dynamo",  # imported by the first optimizer
    *(f"vadbench.benchmarks.commands.{command}" for command in ("bench", "fit", "score")),
]


class CommandResult(NamedTuple):
    exit_code: int
    standard_error: str


def create_two_worker_execution(device):
    return Execution(bfloat16=False, channels_last=True, chunk=8, videos=2)


@pytest.fixture(autouse=True)
def use_the_same_execution_in_this_process(monkeypatch):
    monkeypatch.setattr(base, "create_optimized_execution", create_two_worker_execution)


def run_in_new_process(command, setup=None):
    """Run `command` after calling `setup` in its process, and return once it and all its workers have exited."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED_MODULES)
    read_end, write_end = context.Pipe(duplex=False)  # reaches its end when no process holds `write_end`
    arguments = list(map(str, command)), setup, dict(os.environ), DATASETS, write_end
    process = context.Process(target=run_command, args=arguments)
    with read_end:
        with write_end:
            process.start()
        has_exited = read_end.poll(TIMEOUT_SECONDS)
    if not has_exited:
        process.kill()
    process.join()
    assert has_exited
    return CommandResult(process.exitcode, STANDARD_ERROR_LOG.read_text())


def run_command(arguments, setup, environment, datasets, write_end):
    os.dup2(os.open(STANDARD_ERROR_LOG, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    os.environ.clear()
    os.environ.update(environment)
    DATASETS.update(datasets)
    torch.set_num_threads(1)
    base.create_optimized_execution = create_two_worker_execution
    training.CHECKPOINT_INTERVAL = timedelta(0)
    if setup is not None:
        setup()
    parallel.enable_worker_processes()  # after `setup`, so that the workers inherit its patches
    sys.exit(main(arguments))


def kill_at_file_change(change_index):
    """Log each file change of this process, and kill it just before the one with `change_index` (None for never)."""
    change_indices = itertools.count()
    pid = os.getpid()
    log_descriptor = os.open(FILE_CHANGE_LOG, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)

    def on_audit_event(event, arguments):
        is_creation = event == "open" and arguments[2] & os.O_CREAT
        if (is_creation or event in ("os.rename", "os.remove", "os.rmdir")) and os.getpid() == pid:
            os.write(log_descriptor, b".")
            if next(change_indices) == change_index:
                os.kill(pid, signal.SIGKILL)

    sys.addaudithook(on_audit_event)


def sample_change_indices(command):
    """Run `command` to its end, and return the indices of `KILL_COUNT` of its file changes."""
    result = run_in_new_process(command, partial(kill_at_file_change, None))
    assert result.exit_code == 0, result.standard_error
    change_count = FILE_CHANGE_LOG.stat().st_size
    return random.Random(0).sample(range(change_count), min(KILL_COUNT, change_count))


def run_until_killed(command, change_index):
    assert run_in_new_process(command, partial(kill_at_file_change, change_index)).exit_code == -signal.SIGKILL


def snapshot_directory(directory, *compared_names):
    """Return every relative path in `directory`, with its bytes if it is in `compared_names` and None otherwise."""
    return {
        path.relative_to(directory): path.read_bytes() if path.name in compared_names else None
        for path in Path(directory).rglob("*")
        if path.name != LEGACY_STAGING_DIRECTORY and {".locks", "training", "superseded"}.isdisjoint(path.parts)
    }


def snapshot_report():
    return snapshot_directory("report", *REPORT_FILES)


@pytest.mark.slow
@pytest.mark.parametrize(("dataset", "row"), [("ucsd-ped2", "annealing-vrnn"), ("med", "causal-crowd")])
def test_killed_bench_gives_the_same_results_when_rerun(request, dataset, row):
    request.getfixturevalue(dataset.removeprefix("ucsd-"))
    Path("suite.yaml").write_text(
        f"datasets: {dataset}\nrows:\n  {row}: {{protocols: paper, settings: {TINY_SETTINGS[row]}}}"
    )
    command = ["bench", "--suite", "suite.yaml", "--methods", row, "--out"]
    for change_index in sample_change_indices([*command, "expected"]):
        shutil.rmtree("cache")
        output_directory = Path(f"runs-{change_index}")
        run_until_killed([*command, output_directory], change_index)
        assert run_in_new_process([*command, output_directory]).exit_code == 0
        assert snapshot_directory(output_directory, "scores.csv") == snapshot_directory("expected", "scores.csv")
        assert not list(output_directory.glob("**/.training-*"))


@pytest.mark.slow
def test_killed_fit_leaves_a_valid_model(run_cli):
    model_path = Path("models/m.ckpt")
    command = ["fit", write_video("a.mp4", generate_video(40)), "--out", model_path]
    change_indices = sample_change_indices(command)
    expected_calibration = CameraModel.load(model_path).calibration
    for change_index in change_indices:
        run_until_killed(command, change_index)
        assert CameraModel.load(model_path).calibration == expected_calibration
    run_cli(*command)
    assert sorted(path.name for path in Path("models").iterdir()) == ["m.ckpt", "m.html"]
    assert list(Path("cache/scratch").iterdir()) == []


@pytest.fixture
def score_command(run_cli, camera_checkpoint):
    """A `score` command for two videos, which has already written its report."""
    videos = write_video("a.mp4", generate_video(12)), write_video("b.mp4", generate_video(9))
    command = ["score", camera_checkpoint, *videos, "--overlay", "--out", "report"]
    run_cli(*command)
    return command


@pytest.mark.slow
def test_killed_score_leaves_no_truncated_file(run_cli, score_command):
    expected = snapshot_report()
    for change_index in sample_change_indices(score_command):
        run_until_killed(score_command, change_index)
        for path, content in snapshot_report().items():
            assert content == expected.get(path, content)
    run_cli(*score_command)
    assert snapshot_report() == expected


def kill_parent_while_workers_are_busy():
    parent_pid = os.getpid()
    barrier = multiprocessing.get_context("fork").Barrier(2)
    score_recording = ScoringSession.score_recording

    @functools.wraps(score_recording)
    def score_and_block(session, video, *arguments):
        video.fps_override = 5  # so that its output differs from the previous report
        score_recording(session, video, *arguments)
        if barrier.wait(TIMEOUT_SECONDS) == 0:
            os.kill(parent_pid, signal.SIGKILL)
        signal.alarm(2 * TIMEOUT_SECONDS)
        signal.pause()

    ScoringSession.score_recording = score_and_block


@pytest.mark.slow
def test_workers_exit_with_their_parent_and_the_previous_report_remains(run_cli, score_command):
    expected = snapshot_report()
    assert run_in_new_process(score_command, kill_parent_while_workers_are_busy).exit_code == -signal.SIGKILL
    assert snapshot_report().items() > expected.items()
    run_cli(*score_command)
    assert snapshot_report() == expected


def kill_worker_of_second_video():
    score_recording = ScoringSession.score_recording

    @functools.wraps(score_recording)
    def score_or_die(session, video, *arguments):
        if video.name == "b":
            signal.raise_signal(signal.SIGKILL)
        return score_recording(session, video, *arguments)

    ScoringSession.score_recording = score_or_die


@pytest.mark.slow
def test_killed_worker_is_one_message(score_command):
    expected = snapshot_report()
    result = run_in_new_process(score_command, kill_worker_of_second_video)
    assert result.exit_code == 1
    assert "a scoring process was killed" in result.standard_error
    assert "Traceback" not in result.standard_error
    assert snapshot_report() == expected


OVERSIZED_ALLOCATIONS = {
    "torch": lambda: torch.empty(2**30),
    "numpy": lambda: np.empty(2**30),
    "opencv": lambda: cv2.resize(np.eye(2), (2**15, 2**14)),
}


def exhaust_memory_in(hook_name, library):
    """Limit the address space to 1 GB more than now, and make a hook of `FrameDifference` allocate more than that."""
    setattr(FrameDifference, hook_name, lambda *_, **__: OVERSIZED_ALLOCATIONS[library]())
    limit_bytes = psutil.Process().memory_info().vms + 2**30
    resource.setrlimit(resource.RLIMIT_AS, (limit_bytes, limit_bytes))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "hook_name", "library"),
    [
        ("bench --datasets ucsd-ped2", "training_step", "torch"),
        ("bench --datasets ucsd-ped2", "score_frames", "numpy"),
        ("fit a.mp4 --out m.ckpt", "score_frames", "opencv"),
    ],
)
def test_out_of_memory_is_one_message(ped2, command, hook_name, library):
    write_video("a.mp4", generate_video(40))
    arguments = [*command.split(), "--method", "frame-difference"]
    result = run_in_new_process(arguments, partial(exhaust_memory_in, hook_name, library))
    assert result.exit_code == 1
    assert "out of memory;" in result.standard_error
    assert "Traceback" not in result.standard_error
