"""What `vadbench fit` excludes from its input, and the report that explains it."""

import re
from pathlib import Path

import numpy as np
import pytest

from vadbench.benchmarks import camera_fitting
from vadbench.benchmarks.camera.model import CameraModel

from helpers.scenes import generate_speed_anomaly, generate_video, is_speed_anomaly_event, write_video


@pytest.fixture
def normal_video(camera_checkpoint):
    return camera_checkpoint.with_name("normal.mp4")


@pytest.fixture
def trained_frame_counts(monkeypatch):
    """The number of frames in each training of `fit`."""
    frame_counts = []
    train = camera_fitting.train

    def record_training(job, data, *arguments):
        frame_counts.append(sum(map(len, data.train_videos)))
        return train(job, data, *arguments)

    monkeypatch.setattr(camera_fitting, "train", record_training)
    return frame_counts


def parse_exclusions(output):
    """Return (video name, start seconds, end seconds) for each printed exclusion within the first minute."""
    matches = re.findall(r"Excluded (.*), 0:([\d.]+) to 0:([\d.]+): ", output)
    return [(name, float(start), float(end)) for name, start, end in matches]


@pytest.mark.slow
def test_clean_video_is_trained_on_once_without_exclusions(run_cli, normal_video, trained_frame_counts):
    output = run_cli("fit", normal_video, "--out", "m.ckpt")
    assert parse_exclusions(output) == []
    assert len(trained_frame_counts) == 1
    assert "Nothing was excluded" in Path("m.html").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("position", [0, 1])
def test_anomaly_in_input_does_not_disable_alarms(run_cli, run_score, normal_video, position):
    videos = [normal_video]
    videos.insert(position, write_video("anomaly.mp4", generate_speed_anomaly()))
    exclusions = parse_exclusions(run_cli("fit", *videos, "--out", "m.ckpt"))
    assert exclusions == [("anomaly", pytest.approx(2.5, abs=1), pytest.approx(7, abs=1))]
    assert is_speed_anomaly_event(run_score("anomaly.mp4", model="m.ckpt")[1])


@pytest.mark.slow
def test_method_is_retrained_without_an_outlier(run_cli, trained_frame_counts):
    run_cli("fit", write_video("a.mp4", generate_video(300, (50, 5), (110, 135))), "--out", "m.ckpt")
    assert len(trained_frame_counts) == 2
    assert trained_frame_counts[1] <= trained_frame_counts[0] - 25


@pytest.mark.slow
def test_held_out_outlier_needs_no_retraining(run_cli, trained_frame_counts):
    output = run_cli("fit", write_video("a.mp4", generate_video(480, (50, 5), (130, 148))), "--out", "m.ckpt")
    assert len(parse_exclusions(output)) == 1
    assert len(trained_frame_counts) == 1


@pytest.mark.slow
def test_single_short_movement_does_not_set_threshold(run_cli, normal_video):
    frames = generate_video(300)
    for index in range(200, 203):
        frames[index, :48, :80] = np.roll(frames[index, :48, :80], 3 * (index - 199), axis=1)
    run_cli("fit", normal_video, "--out", "clean.ckpt", "--method", "frame-difference")
    output = run_cli("fit", write_video("a.mp4", frames), "--out", "m.ckpt", "--method", "frame-difference")
    expected_threshold = CameraModel.load(Path("clean.ckpt")).calibration.alarm.threshold
    assert parse_exclusions(output) == [("a", pytest.approx(19, abs=1), pytest.approx(21.3, abs=1))]
    assert CameraModel.load(Path("m.ckpt")).calibration.alarm.threshold == pytest.approx(expected_threshold, rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("generate_frames", "expected_reason"),
    [
        (lambda: generate_video(100, scene=1)[:, :96], "another scene"),
        (lambda: generate_video(40)[np.arange(190).clip(max=39)], "frozen"),
        (lambda: np.zeros((400, 120, 160, 1), np.uint8), "covered"),
    ],
    ids=["other scene", "frozen", "black"],
)
def test_camera_failure_in_first_input_is_excluded(run_cli, run_score, normal_video, generate_frames, expected_reason):
    output = run_cli("fit", write_video("failure.mp4", generate_frames()), normal_video, "--out", "m.ckpt")
    assert {name for name, _, _ in parse_exclusions(output)} == {"failure"}
    assert expected_reason in output
    assert CameraModel.load(Path("m.ckpt")).calibration.source_size == (160, 120)
    assert is_speed_anomaly_event(run_score(write_video("today.mp4", generate_speed_anomaly()), model="m.ckpt")[1])


@pytest.mark.slow
def test_report_shows_exclusion_and_keeps_names_as_text(run_cli, normal_video):
    output = run_cli("fit", normal_video, write_video("a&lt;b.mp4", generate_speed_anomaly()), "--out", "m&amp;.ckpt")
    report = Path("m&amp;.html").read_text(encoding="utf-8")
    excluded_section, reference_section = report.split("Excluded segments")[1].split("What set the threshold")
    time_range = re.search(r"0:[\d.]+ to 0:[\d.]+", output)[0]
    assert "m&amp;amp;.ckpt" in report
    assert f"a&amp;lt;b, {time_range}" in excluded_section
    assert excluded_section.count('src="data:image/jpeg') == 1
    assert reference_section.count('src="data:image/jpeg') == 3
