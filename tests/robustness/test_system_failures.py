"""Interrupts, full disks, corrupt caches and limits. Each gives a correct result or one message, and loses no data."""

import itertools
import os
import resource
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

from vadbench.benchmarks.camera import session
from vadbench.benchmarks.cli import main
from vadbench.datamodules.feature_cache import FeatureCache
from vadbench.datamodules.modules import AnomalyDataModule
from vadbench.datamodules.video import images
from vadbench.leaderboard.records import read_records

from helpers.miniature import AVENUE, write_avenue, write_cell_array
from helpers.scenes import generate_video, read_csv_rows, write_video


@pytest.fixture
def bench_command(ped2, suite):
    return ["bench", "--suite", str(suite), "--methods", "annealing-vrnn", "--seeds", "0"]


def read_scores_text(output_directory):
    return next(Path(output_directory).rglob("scores.csv")).read_text()


def create_interrupting_replace(allowed_call_count):
    """Return a `Path.replace` that raises KeyboardInterrupt after `allowed_call_count` calls."""
    call_indices = itertools.count()
    original_replace = Path.replace

    def replace_or_interrupt(path, target):
        if next(call_indices) >= allowed_call_count:
            raise KeyboardInterrupt
        return original_replace(path, target)

    return replace_or_interrupt


@pytest.mark.slow
def test_run_interrupted_before_any_rename_gives_the_same_scores_when_rerun(run_cli, bench_command, monkeypatch):
    run_cli(*bench_command, "--out", "expected")
    for rename_count in itertools.count():
        output_directory = f"runs-{rename_count}"
        with monkeypatch.context() as patch, suppress(SystemExit):
            patch.setattr(Path, "replace", create_interrupting_replace(rename_count))
            if main([*bench_command, "--out", output_directory]) == 0:
                break
        run_cli(*bench_command, "--out", output_directory)
        assert read_scores_text(output_directory) == read_scores_text("expected")
    assert rename_count > 8


@contextmanager
def limit_file_size(max_bytes):
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))


@pytest.mark.slow
@pytest.mark.parametrize("max_bytes", [300, 20_000, 40_000])
def test_full_disk_preserves_the_previous_run(run_cli, bench_command, max_bytes, caplog):
    run_cli(*bench_command)
    expected_records = read_records(Path("runs"))
    expected_scores = read_scores_text("runs")
    with limit_file_size(max_bytes):
        output = run_cli(*bench_command, "--set", "steps=5", expect_failure=True)
    assert "File too large" in output
    assert "Traceback" not in output + caplog.text
    assert read_records(Path("runs")) == expected_records
    assert read_scores_text("runs") == expected_scores


@pytest.mark.slow
@pytest.mark.parametrize("max_bytes", [1000, 500_000])
def test_full_disk_preserves_the_previous_model_and_report(run_cli, camera_checkpoint, max_bytes):
    Path("m.ckpt").write_bytes(camera_checkpoint.read_bytes())
    run_cli("score", camera_checkpoint, write_video("a.mp4", generate_video(100)), "--out", "report")
    with limit_file_size(max_bytes):
        assert "File too large" in run_cli("fit", "a.mp4", "--out", "m.ckpt", expect_failure=True)
    with limit_file_size(1000):
        assert "File too large" in run_cli("score", camera_checkpoint, "a.mp4", "--out", "report", expect_failure=True)
    assert Path("m.ckpt").read_bytes() == camera_checkpoint.read_bytes()
    assert len(read_csv_rows("report/scores.csv")) == 100
    assert not [path for path in Path("cache/scratch").iterdir() if path.is_dir()]


def overwrite_last_bytes(pattern):
    for path in Path("cache").rglob(pattern):
        with path.open("r+b") as file:
            file.seek(-4, os.SEEK_END)
            file.write(b"junk")


def test_corrupt_frame_cache_file_of_the_right_size_is_recomputed(ped2):
    expected_frames = [np.array(video.frames) for video in AnomalyDataModule("ucsd-ped2").train_videos]
    overwrite_last_bytes("*.raw")
    for video, expected in zip(AnomalyDataModule("ucsd-ped2").train_videos, expected_frames, strict=True):
        assert np.array_equal(video.frames, expected)


def test_corrupt_feature_cache_file_of_the_right_size_is_recomputed():
    feature_cache = FeatureCache(Path("cache/cues"))
    feature_cache("key", lambda: np.arange(5))
    overwrite_last_bytes("*.npy")
    assert feature_cache("key", lambda: np.arange(5)).values.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.slow
def test_note_limit_does_not_hide_camera_health(run_cli, camera_checkpoint, monkeypatch):
    monkeypatch.setattr(session, "MAX_NOTE_COUNT", 0)
    videos = write_video("a.mp4", generate_video(9, scene=1)), write_video("b.mp4", generate_video(9), fps=1)
    run_cli("score", camera_checkpoint, *videos, "--out", "report", exit_code=3)
    assert [row["status"] for row in read_csv_rows("report/health.csv")] == ["moved", "unmonitored"]


def test_frame_above_the_pixel_limit_is_rejected(run_cli, camera_checkpoint, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXEL_COUNT", 160 * 119)
    write_video("a.mp4", generate_video(2))
    for command in (("fit", "a.mp4", "--out", "m.ckpt"), ("score", camera_checkpoint, "a.mp4", "--out", "report")):
        assert "more pixels in a frame than the limit" in run_cli(*command, expect_failure=True)


def test_avenue_labels_match_the_masks_in_every_cache_state(tmp_path):
    write_avenue(tmp_path)
    Path("not-a-directory").touch()
    for cache_directory in ("cache", "cache", "not-a-directory"):  # empty, filled and unusable
        assert np.flatnonzero(AVENUE.find(tmp_path, cache_directory).labels["01"]).tolist() == [2, 3]
    masks = [np.full((32, 48), frame_index == 5, np.uint8) for frame_index in range(8)]
    write_cell_array(tmp_path / "ground_truth_demo/testing_label_mask/1_label.mat", "volLabel", masks)
    assert np.flatnonzero(AVENUE.find(tmp_path, "cache").labels["01"]).tolist() == [5]
