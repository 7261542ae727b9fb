"""Damaged results, read-only directories, videos of at most one frame, and names with special characters."""

import os
import re
import shutil
from datetime import timedelta
from pathlib import Path

import av
import pytest
import torch

from vadbench.benchmarks import training
from vadbench.benchmarks.checkpoints import is_valid_checkpoint
from vadbench.leaderboard.records import read_record
from vadbench.lightning_modules.annealing_vrnn.module import AnnealingVRNN

from helpers.scenes import generate_speed_anomaly, generate_video, read_csv_rows, write_video

ZIP_DIRECTORY_ENTRY_SIGNATURE = b"PK\1\2"
ZIP_DIRECTORY_ENTRY_BYTE_COUNT = 46


@pytest.fixture
def make_read_only():
    """Return a function that makes a directory tree read-only until the end of the test."""
    protected_directories = []

    def protect_tree(root):
        root = Path(root).resolve()
        for directory in filter(Path.is_dir, [root, *root.rglob("*")]):
            protected_directories.append(directory)
            directory.chmod(0o555)

    yield protect_tree
    for directory in protected_directories:
        directory.chmod(0o755)


def read_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in [Path(directory), *Path(directory).rglob("*")]}


@pytest.mark.slow
def test_datasets_are_never_modified(run_cli, ped2, med, make_read_only):
    write_video("data/own/train/a.mp4", generate_video(9))
    write_video("data/own/test/b.mp4", generate_video(9))
    Path("data/own/labels.csv").write_text("start_frame,end_frame\n2,4")
    make_read_only("data")
    expected_times = read_modification_times("data")  # root can write despite the permissions
    run_cli("bench", "--datasets", "ucsd-ped2", "med", "data/own", "--methods", "frame-difference", "majority-class")
    run_cli("data", "verify", "ucsd-ped2")
    assert read_modification_times("data") == expected_times


@pytest.mark.parametrize(
    "command",
    [
        "bench --datasets ucsd-ped2 --methods frame-difference --out {}",
        "fit a.mp4 --out {}/m.ckpt",
        "score m.ckpt a.mp4 --out {}",
    ],
)
def test_error_names_a_read_only_output_or_cache_directory(run_cli, ped2, camera_checkpoint, make_read_only, command):
    for directory in ("protected", "cache"):
        Path(directory).mkdir()
    make_read_only("protected")
    if os.access("protected", os.W_OK):
        pytest.skip("this user can write despite the permissions")
    write_video("a.mp4", generate_video(40))
    shutil.copy(camera_checkpoint, "m.ckpt")
    assert "protected" in run_cli(*command.format("protected").split(), expect_failure=True)
    shutil.rmtree("cache")
    Path("cache").mkdir(0o555)
    if not command.startswith("score"):
        assert "cache" in run_cli(*command.format("writable").split(), expect_failure=True)


def truncate_to_half(content):
    return content[: len(content) // 2]


def zero_middle_third(content):
    third = len(content) // 3
    return content[:third] + bytes(third) + content[2 * third :]


@pytest.mark.slow
@pytest.mark.parametrize(("dataset", "row"), [("ucsd-ped2", "frame-difference"), ("med", "majority-class")])
def test_damaged_run_is_reported_and_recomputed(run_cli, request, dataset, row):
    request.getfixturevalue(dataset.removeprefix("ucsd-"))
    bench_command = ["bench", "--datasets", dataset, "--methods", row]
    run_cli(*bench_command)
    run_directory = min(Path("runs").rglob("seed-0"))
    expected_scores = (run_directory / "scores.csv").read_bytes()
    expected_metric = read_record(run_directory / "record.json").primary_metric

    def replace_predictions(content):
        return re.sub(rb"(?m),(neutral,.*|[\d.]+)$", b",panic" if dataset == "med" else b",1", content)

    checkpoint_path = min(run_directory.rglob("model.ckpt"))
    reading_commands = {
        "scores.csv": [("leaderboard", "--recompute")],
        "record.json": [("leaderboard",), ("compare", row, row), ("plot", run_directory)],
        "model.ckpt": [("score", checkpoint_path, "a.mp4", "--out", "report")],
    }
    for filename, corrupt_content in [
        ("scores.csv", replace_predictions),
        ("scores.csv", truncate_to_half),
        ("record.json", zero_middle_third),
        ("model.ckpt", truncate_to_half),
    ]:
        path = min(run_directory.rglob(filename))
        path.write_bytes(corrupt_content(path.read_bytes()))
        for command in reading_commands[filename]:
            assert str(run_directory) in run_cli(*command, expect_failure=True)
        run_cli(*bench_command)
        assert (run_directory / "scores.csv").read_bytes() == expected_scores
        assert read_record(run_directory / "record.json").primary_metric == expected_metric
        assert all(map(is_valid_checkpoint, run_directory.rglob("model.ckpt")))


@pytest.mark.slow
def test_damaged_resume_checkpoint_restarts_the_training(run_cli, ped2, suite, monkeypatch):
    command = ["bench", "--suite", suite, "--methods", "annealing-vrnn", "--seeds", 0]
    with monkeypatch.context() as patch:
        patch.setattr(training, "CHECKPOINT_INTERVAL", timedelta(0))
        patch.setattr(AnnealingVRNN, "on_train_epoch_end", lambda _: 1 / 0)
        run_cli(*command, expect_failure=True)
    (resume_path,) = Path("runs").rglob("*.ckpt")
    resume_path.write_bytes(zero_middle_third(resume_path.read_bytes()))
    run_cli(*command)
    assert read_record(resume_path.parents[1] / "record.json").training.steps == 6


def test_checkpoint_with_a_flipped_bit_is_invalid_or_has_the_same_weights(tmp_path):
    path = tmp_path / "m.ckpt"
    weights = torch.arange(1.0, 9)
    torch.save(weights, path)
    content = path.read_bytes()
    weights_offset = content.index(weights.numpy().tobytes())
    # No checksum covers the weights' entry in the archive's central directory.
    entry_offset = content.rindex(ZIP_DIRECTORY_ENTRY_SIGNATURE, 0, content.rindex(b"data/0"))
    for offset in (weights_offset, *range(entry_offset, entry_offset + ZIP_DIRECTORY_ENTRY_BYTE_COUNT)):
        corrupted_content = bytearray(content)
        corrupted_content[offset] ^= 0x10
        path.write_bytes(corrupted_content)
        if is_valid_checkpoint(path):
            assert torch.equal(torch.load(path, weights_only=True), weights), offset


def write_video_without_frames(path):
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", 10)
        stream.codec_context.width = 160
        stream.codec_context.height = 120
        container.start_encoding()


@pytest.fixture
def short_videos():
    """The directories own/train and own/test, each with a video of one frame and a video of none."""
    for directory in ("own/train", "own/test"):
        write_video(f"{directory}/one.avi", generate_video(1), codec="mpeg4")
        write_video_without_frames(f"{directory}/none.avi")


@pytest.mark.slow
def test_video_without_frames_is_rejected(run_cli, camera_checkpoint, short_videos):
    for command in (
        ("fit", "--out", "m.ckpt"),
        ("score", camera_checkpoint, "--out", "report"),
        ("features", "--out", "features.csv"),
    ):
        assert "none.avi holds no frame" in run_cli(*command, "own/test/none.avi", expect_failure=True)


def test_fit_rejects_a_video_of_one_frame(run_cli, short_videos):
    assert "needs 32 frames" in run_cli("fit", "own/test/one.avi", "--out", "m.ckpt", expect_failure=True)


@pytest.mark.slow
def test_score_accepts_a_video_of_one_frame(run_cli, camera_checkpoint, short_videos):
    run_cli("score", camera_checkpoint, "own/test/one.avi", "--out", "report", "--overlay")
    assert len(read_csv_rows("report/scores.csv")) == 1


def test_features_accepts_a_video_of_one_frame(run_cli, short_videos):
    Path("one.txt").write_text("1,-1,10,10,10,30,1")
    run_cli("features", "own/test/one.avi", "--out", "features.csv", "--boxes", ".")
    assert len(read_csv_rows("features.csv")) == 1


@pytest.mark.slow
def test_bench_skips_a_video_without_frames_only_with_allow_partial(run_cli, short_videos):
    write_video("own/train/long.mp4", generate_video(20))
    write_video("own/test/long.mp4", generate_video(20))
    Path("own/labels.csv").write_text("video,start,end\nlong,1,1.5")
    command = ["bench", "--datasets", "own", "--methods", "scene-prior"]
    assert "none.avi holds no frame" in run_cli(*command, expect_failure=True)
    run_cli(*command, "--allow-partial")
    score_rows = read_csv_rows(next(Path("runs").rglob("scores.csv")))
    assert [row["video"] for row in score_rows] == ["long"] * 20 + ["one"]


@pytest.mark.slow
def test_special_characters_in_names_are_escaped_in_every_output(run_cli, camera_checkpoint):
    dataset_directory = Path("=<script>大 门_&")
    test_directory = dataset_directory / "test"
    labels_path = dataset_directory / "labels.csv"
    write_video(dataset_directory / "train" / "a.mp4", generate_video(20))
    write_video(test_directory / "#2 大门.mp4", generate_speed_anomaly()[25:45])
    for name in ("=1+1", "<script>a|b", " -x "):
        write_video(test_directory / f"{name}.mp4", generate_video(3))
    labels_path.write_text("video,start,end\n#2 大门.mp4,0.5,1.9\n", "utf-8")

    run_cli("bench", "--datasets", dataset_directory, "--methods", "frame-difference")
    run_cli("leaderboard", "--recompute")
    output = run_cli(
        "score", camera_checkpoint, test_directory, "--out", "report", "--overlay", "--labels", labels_path
    )

    assert "1 of 1" in output
    (run_directory,) = Path("runs").rglob("seed-0")
    assert sum(read_record(run_directory / "record.json").by_video.anomalous) == 15
    for path in (run_directory / "scores.csv", "report/scores.csv"):
        assert {row["video"] for row in read_csv_rows(path)} == {"'=1+1", "#2 大门", "<script>a|b", "' -x "}
    assert read_csv_rows("runs/leaderboard.csv")[0]["dataset"] == f"'{dataset_directory}"
    escaped_name_by_path = {
        "report/report.html": "&lt;script&gt;a|b",
        "runs/leaderboard.html": "=&lt;script&gt;大 门_&amp;",
        "runs/leaderboard.md": r"=\<script\>大 门\_\&",
        "runs/leaderboard.tex": r"=\textless{}script\textgreater{}大 门\_\&",
    }
    for path, escaped_name in escaped_name_by_path.items():
        text = Path(path).read_text("utf-8")
        assert escaped_name in text
        assert not re.search("<script>[a大]", text)
    assert "XeLaTeX" in Path("runs/leaderboard.tex").read_text("utf-8")
