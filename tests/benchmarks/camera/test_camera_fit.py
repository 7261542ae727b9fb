"""`vadbench fit` and the camera model that it writes."""

import pickle
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image

from vadbench.benchmarks import camera_fitting
from vadbench.benchmarks.camera.model import CameraModel

from helpers.miniature import PLAIN_MODULE_NAMES, TINY_SETTINGS, list_method_names
from helpers.scenes import (
    generate_speed_anomaly,
    generate_video,
    is_speed_anomaly_event,
    read_report_scores,
    write_video,
)


@pytest.fixture
def forbid_training(monkeypatch):
    monkeypatch.setattr(camera_fitting, "train", lambda *_: pytest.fail("fit must fail before training"))


def write_video_with_frame_indices(path, frames, frame_indices, codec="libx264"):
    """Write the selected frames with their original timestamps at 10 frames/s."""
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 10)
        stream.codec_context.height, stream.codec_context.width = frames.shape[1:3]
        stream.codec_context.pix_fmt = "yuvj420p"
        for index in frame_indices:
            frame = av.VideoFrame.from_ndarray(frames[index, ..., 0], format="gray")
            frame.pts = index
            frame.time_base = Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.slow
@pytest.mark.parametrize("name", list_method_names("anomaly"))
def test_every_method_fits_and_scores(run_cli, run_score, name):
    settings = [f"--set={key}={value}" for key, value in TINY_SETTINGS.get(name, {}).items()]
    if name in PLAIN_MODULE_NAMES:
        settings += ["--set=trainer.max_steps=2", "--set=data.image_size=[32,48]"]
    assert "too short" in run_cli(
        "fit", write_video("normal.mp4", generate_video(64)), "--out", "m.ckpt", "--method", name, *settings
    )
    run_score(write_video("today.mp4", generate_speed_anomaly()[25:50]), "--threshold=-1e9", model="m.ckpt")
    assert np.isfinite(read_report_scores()).sum() == 25
    has_location = " at x " in run_score("today.mp4", "--threshold=-1e9", model="m.ckpt")[0]
    assert has_location == (name != "frame-index")  # the control sees no pixels


@pytest.mark.slow
@pytest.mark.parametrize("mask", ["0,45,160,78", "mask.png"])
def test_ignore_mask_suppresses_events_in_its_region(run_cli, run_score, camera_checkpoint, mask):
    Image.fromarray(np.isin(np.indices((240, 320))[0], range(90, 156))).save("mask.png")
    run_cli("fit", camera_checkpoint.with_name("normal.mp4"), "--out", "m.ckpt", "--ignore", mask)
    write_video("lower.mp4", generate_video(100, (80, 3.5), (30, 65), seed=7))
    _, events = run_score(write_video("upper.mp4", generate_speed_anomaly()), "lower.mp4", model="m.ckpt")
    assert [video_name for video_name, _, _ in events] == ["lower"]


@pytest.mark.slow
def test_video_with_duplicated_frames_is_fitted_at_its_distinct_rate(run_cli):
    run_cli("fit", write_video("a.mp4", generate_video(60).repeat(2, axis=0), 20), "--out", "m.ckpt")
    assert CameraModel.load(Path("m.ckpt")).calibration.fps == 10


@pytest.mark.slow
def test_video_at_an_unrelated_rate_does_not_change_the_model_rate(run_cli, camera_checkpoint):
    run_cli(
        "fit",
        write_video("fast.mp4", generate_video(60, speed_factor=0.4), 25),
        camera_checkpoint.with_name("normal.mp4"),
        "--out",
        "m.ckpt",
    )
    assert CameraModel.load(Path("m.ckpt")).calibration.fps == 10


@pytest.mark.slow
@pytest.mark.parametrize(
    "frame_indices",
    [[index for index in range(300) if index % 60 < 52], [*range(200), *range(200, 300, 2)]],
    ids=["gaps", "rate halves"],
)
def test_irregular_timestamps_in_training_video_do_not_disable_alarms(run_cli, run_score, frame_indices):
    output = run_cli(
        "fit", write_video_with_frame_indices("a.mp4", generate_video(300), frame_indices), "--out", "m.ckpt"
    )
    assert "outlying" not in output
    assert is_speed_anomaly_event(run_score(write_video("today.mp4", generate_speed_anomaly()), model="m.ckpt")[1])


@pytest.mark.slow
def test_raw_stream_without_a_rate_requires_fps(run_cli):
    write_video_with_frame_indices("a.mjpeg", generate_video(40), range(40), "mjpeg")
    assert "--fps" in run_cli("fit", "a.mjpeg", "--out", "m.ckpt", expect_failure=True)
    run_cli("fit", "a.mjpeg", "--out", "m.ckpt", "--fps", 10)
    assert CameraModel.load(Path("m.ckpt")).calibration.fps == 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suffix", "dtype", "scale", "offset"),
    [(".tif", np.uint16, 1, 29_000), (".png", np.uint16, 4, 0), (".tif", np.float32, 0.05, -5)],
    ids=["thermal", "10 bits in 16", "float"],
)
def test_intensity_range_is_learned_and_stored(run_cli, run_score, suffix, dtype, scale, offset):
    for directory, frames in ((Path("normal"), generate_video(200)), (Path("today"), generate_speed_anomaly())):
        directory.mkdir()
        for index, frame in enumerate(frames[..., 0].astype(dtype) * scale + offset):
            Image.fromarray(frame).save(directory / f"{index}{suffix}")
    run_cli("fit", "normal", "--fps", 10, "--out", "m.ckpt")
    assert is_speed_anomaly_event(run_score("today", model="m.ckpt")[1])


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (("--out", "a.mp4"), "must be a .ckpt file"),
        (("--out", "m.ckpt"), "needs 32 frames"),
        (("--out", "m.ckpt", "--false-alarms", "0"), "--false-alarms must be finite and > 0"),
        (("--out", "m.ckpt", "--merge-seconds", "inf"), "--merge-seconds must be finite"),
        (("--out", "m.ckpt", "--fps", "nan"), "must be"),
        (("--out", "m.ckpt", "--set", "speed=1"), "unknown setting"),
        (("rtsp://me:secret@127.0.0.1/a", "--out", "m.ckpt"), "not a live source"),
    ],
)
def test_fit_rejects_invalid_arguments(run_cli, arguments, expected_message):
    output = run_cli("fit", write_video("a.mp4", generate_video(5)), *arguments, expect_failure=True)
    assert expected_message in output
    assert "secret" not in output
    assert not Path("m.ckpt").exists()


@pytest.mark.parametrize("name", ["missing.mp4", "empty.mp4"])
def test_unreadable_input_leaves_existing_model(run_cli, camera_checkpoint, forbid_training, name):
    Path("empty.mp4").touch()
    camera_checkpoint.copy("m.ckpt")
    assert name in run_cli(
        "fit", camera_checkpoint.with_name("normal.mp4"), name, "--out", "m.ckpt", expect_failure=True
    )
    assert Path("m.ckpt").read_bytes() == camera_checkpoint.read_bytes()
    assert not Path("m.html").exists()


@pytest.mark.slow
def test_truncated_recording_is_fitted_and_reported(run_cli):
    contents = Path(write_video("a.avi", generate_video(100), codec="mpeg4")).read_bytes()
    Path("a.avi").write_bytes(contents[: len(contents) * 9 // 10])
    run_cli("fit", "a.avi", "--out", "m.ckpt")
    assert "truncated" in Path("m.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_fit_replaces_its_own_model_and_report(run_cli, camera_checkpoint):
    camera_checkpoint.copy("m.ckpt")
    camera_checkpoint.with_suffix(".html").copy("m.html")
    run_cli("fit", write_video("a.mp4", generate_video(40), 20), "--out", "m.ckpt")
    assert CameraModel.load(Path("m.ckpt")).calibration.fps == 20
    assert "Threshold of m.ckpt" in Path("m.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["weights.ckpt", "run.ckpt", "text.ckpt", "page.html"])
def test_fit_does_not_replace_other_files(run_cli, camera_checkpoint, forbid_training, name):
    run_checkpoint = torch.load(camera_checkpoint, weights_only=True)
    del run_checkpoint["camera"]
    torch.save(run_checkpoint, "run.ckpt")
    torch.save({"camera": torch.zeros(3)}, "weights.ckpt")
    Path("text.ckpt").write_text("notes")
    Path("page.html").write_text("<h1>Notes</h1>")
    expected_contents = Path(name).read_bytes()
    assert name in run_cli(
        "fit", camera_checkpoint.with_name("normal.mp4"), "--out", Path(name).with_suffix(".ckpt"), expect_failure=True
    )
    assert Path(name).read_bytes() == expected_contents


@pytest.mark.parametrize("command", [("check-alarms", "ucsd-ped2"), ("check-size",)])
def test_checks_do_not_replace_other_files(run_cli, command):
    Path("notes.json").write_text("{}")
    assert "notes.json" in run_cli(*command, "--out", "notes.json", expect_failure=True)
    assert Path("notes.json").read_text() == "{}"


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("executed"),)


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [("corrupt", "damaged"), ("pickle", "not a checkpoint"), ("payload", "not a checkpoint"), ("foreign", "--method")],
)
def test_score_rejects_damaged_or_foreign_checkpoint(run_cli, camera_checkpoint, name, expected_message):
    contents = camera_checkpoint.read_bytes()
    middle = len(contents) // 2
    checkpoint = torch.load(camera_checkpoint, weights_only=True)
    Path("corrupt.ckpt").write_bytes(contents[:middle] + b"\xff" * 8 + contents[middle + 8 :])
    Path("pickle.ckpt").write_bytes(pickle.dumps(Payload(), 2))
    torch.save(checkpoint | {"extra": Payload()}, "payload.ckpt")
    torch.save(checkpoint | {"vadbench": checkpoint["vadbench"] | {"method": "this:Class"}}, "foreign.ckpt")
    assert expected_message in run_cli("score", f"{name}.ckpt", "a.mp4", "--out", "report", expect_failure=True)
    assert not Path("executed").exists()
