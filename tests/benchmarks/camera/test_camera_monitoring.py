"""The `score` command when the camera's exposure, size, frame rate or scene changes."""

import math
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from vadbench.benchmarks.camera.camera import Camera
from vadbench.datamodules.video.writer import VideoWriter

from helpers.scenes import (
    generate_speed_anomaly,
    generate_video,
    is_speed_anomaly_event,
    read_csv_rows,
    read_report_scores,
    write_video,
)


def generate_disturbed_video(disturbance):
    frames = generate_video(90, seed=5).astype(np.float32)
    if disturbance == "exposure":
        frames[40:] *= 0.6
    elif disturbance == "infrared":
        frames[40:] = 255 * (frames[40:] / 255) ** 0.5 + np.random.default_rng(0).normal(0, 3, frames[40:].shape)
    else:
        for index, shift in enumerate([(3, -2), (-2, 1), (4, 3), (1, -3), (-3, 0), (1, 1)], 40):
            frames[index] = np.roll(frames[index], shift, (0, 1))
    return frames.clip(0, 255).astype(np.uint8)


def read_report():
    return Path("report/report.html").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("disturbance", ["exposure", "infrared", "shake"])
def test_disturbance_gives_a_note_and_no_event(run_cli, run_score, camera_checkpoint, disturbance):
    options = "--out", "difference.ckpt", "--method", "frame-difference", "--min-duration", 0
    run_cli("fit", camera_checkpoint.with_name("normal.mp4"), *options)
    for model in (camera_checkpoint, "difference.ckpt"):
        _, events = run_score(write_video("a.mp4", generate_disturbed_video(disturbance)), model=model)
        assert events == []
        assert "image change at 0:04.0" in read_report()
        assert read_csv_rows("report/health.csv") == []


@pytest.mark.slow
def test_event_is_detected_at_another_exposure(run_score):
    frames = generate_speed_anomaly()
    frames[10:] //= 2
    _, events = run_score(write_video("a.mp4", frames))
    assert is_speed_anomaly_event(events)


@pytest.mark.slow
def test_event_is_detected_at_another_size(run_score):
    _, events = run_score(
        write_video("large.mp4", (cv2.resize(frame, (640, 480))[..., None] for frame in generate_speed_anomaly()))
    )
    assert is_speed_anomaly_event(events)


@pytest.mark.slow
def test_event_is_detected_at_a_multiple_of_the_frame_rate(run_score):
    _, events = run_score(
        write_video("fast.mp4", generate_video(300, (50, 3.5), (90, 195), seed=7, speed_factor=1 / 3), 30)
    )
    assert is_speed_anomaly_event(events, 3)
    assert len(read_report_scores()) == 300


@pytest.mark.slow
def test_event_is_detected_at_half_the_frame_rate(run_score):
    _, events = run_score(write_video("slow.mp4", generate_speed_anomaly()[::2], 5))
    assert is_speed_anomaly_event(events, 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("has_duplicates", [False, True])
def test_event_is_detected_after_the_frame_rate_halves(run_score, has_duplicates):
    frames = generate_video(260, (50, 3.5), (190, 225), seed=7)
    with VideoWriter(Path("a.mp4"), 10) as writer:
        for index, frame in enumerate(frames):
            if index < 130 or index % 2 == 0:
                writer.write(frame, index / 10)
            elif has_duplicates:
                writer.write(frames[index - 1], index / 10)
    run_score("a.mp4")
    assert [float(event["start_s"]) for event in read_csv_rows("report/events.csv")] == [pytest.approx(19.3, abs=0.7)]


@pytest.mark.slow
def test_brief_freeze_gives_no_event(run_score):
    frames = generate_video(80, seed=5)
    frames[30:39] = frames[30]
    _, events = run_score(write_video("a.mp4", frames))
    assert events == []


@pytest.mark.slow
def test_event_is_detected_after_gradual_brightening(run_score):
    gains = np.linspace(0.3, 1.4, 260).clip(max=1)[:, None, None, None]
    frames = generate_video(260, (50, 3.5), (200, 235), seed=7) * gains
    _, events = run_score(write_video("a.mp4", frames.astype(np.uint8)))
    assert [start_frame for _, start_frame, _ in events] == [pytest.approx(203, abs=6)]


@pytest.mark.slow
def test_dropped_frames_give_no_event(run_score):
    with VideoWriter(Path("a.mp4"), 10) as writer:
        for index, frame in enumerate(generate_video(100, seed=5)):
            if not 30 < index < 70 or index % 9 in (0, 4, 5, 6):
                writer.write(frame, index / 10)
    _, events = run_score("a.mp4")
    assert events == []
    assert "gaps in time" in read_report()


@pytest.mark.slow
def test_other_scene_is_reported_as_moved(run_score):
    _, events = run_score(write_video("a.mp4", generate_video(20, scene=1)), exit_code=3)
    assert events == []
    assert [row["status"] for row in read_csv_rows("report/health.csv")] == ["moved"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("frames", "fps", "expected_message", "expected_exit_code"),
    [
        (generate_video(9)[:, ::2], 10, "another aspect ratio", 0),
        (generate_video(9), 1, "cannot adapt to that rate", 3),
    ],
    ids=["aspect ratio", "frame rate"],
)
def test_mismatch_with_the_model_is_reported(run_score, caplog, frames, fps, expected_message, expected_exit_code):
    run_score(write_video("a.mp4", frames, fps), exit_code=expected_exit_code)
    assert expected_message in caplog.text
    assert expected_message in read_report()


@pytest.mark.slow
def test_camera_gives_the_scores_of_the_command(run_score, camera_checkpoint):
    Path("frames").mkdir()
    for index, frame in enumerate(generate_speed_anomaly()):
        Image.fromarray(frame[..., 0]).save(f"frames/{index}.png")
    run_score("frames")
    camera = Camera(camera_checkpoint)
    buffer = np.empty((120, 160), np.uint8)
    scores, alarms = [], []
    for frame in generate_speed_anomaly():
        buffer[:] = frame[..., 0]
        scores.append(camera.push(buffer))
        alarms.append(camera.alarm)
    assert math.isnan(scores[0])
    assert scores[2:] == pytest.approx(read_report_scores()[:-2], rel=1e-5)
    assert not alarms[20]
    assert alarms[50]
    assert not alarms[90]
