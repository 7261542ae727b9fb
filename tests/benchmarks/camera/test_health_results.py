"""Camera health in the results of `score`: intervals, events, metrics and the exit code."""

import base64
import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from vadbench.benchmarks.camera.event_metrics import count_dataset_events, count_events, format_metrics
from vadbench.benchmarks.camera.events import AlarmParameters
from vadbench.benchmarks.camera.health import HealthStatus
from vadbench.benchmarks.camera.results import VideoResult
from vadbench.benchmarks.camera.scorer import FrameResult
from vadbench.benchmarks.camera.writers import ResultWriter
from vadbench.datamodules.video.frames import ArrayFrame

from helpers.scenes import generate_video, read_csv_rows, write_video

FPS = 10
ALARM = AlarmParameters(threshold=1, median_score=0, min_duration_seconds=0.3, merge_seconds=2)
IMAGE = np.zeros((8, 8, 1), np.uint8)
UNHEALTHY_STATUSES = [HealthStatus.FROZEN, HealthStatus.COVERED, HealthStatus.MOVED, HealthStatus.UNMONITORED]


def create_frames(indices, score=0.0, status=HealthStatus.HEALTHY):
    return [FrameResult(index, index / FPS, ArrayFrame(IMAGE, index / FPS), score, status=status) for index in indices]


def create_writer(**options):
    result = VideoResult("a", FPS)
    return result, ResultWriter(result, ALARM, io.StringIO(), keep_scores=True, **options)


def write_result(*frame_lists, **options):
    result, writer = create_writer(**options)
    for frames in frame_lists:
        writer.add_frames(frames)
    writer.finish()
    return result


def list_intervals(result):
    return [",".join(interval.to_row("")[1:]) for interval in result.health_intervals]


def list_event_frames(result):
    return [(event.start_frame, event.end_frame) for event in result.events]


@pytest.mark.parametrize("status", UNHEALTHY_STATUSES)
def test_unhealthy_frames_form_an_interval_and_no_event(status):
    result = write_result(create_frames(range(10)), create_frames(range(10, 30), 9, status), create_frames([30]))
    assert list_intervals(result) == [f"1.000,3.000,{status}"]
    assert result.events == []


def test_camera_failure_ends_the_open_event():
    covered_frames = create_frames(range(10, 15), 9, HealthStatus.COVERED)
    result = write_result(create_frames(range(10), 2), covered_frames, create_frames(range(15, 25), 2))
    assert list_event_frames(result) == [(0, 9), (15, 24)]


def test_brief_unmonitored_time_does_not_split_an_event():
    unmonitored_frames = create_frames([10], 9, HealthStatus.UNMONITORED)
    result = write_result(create_frames(range(10), 2), unmonitored_frames, create_frames(range(11, 20), 2))
    assert list_event_frames(result) == [(0, 19)]
    assert result.events[0].peak_score == 2


def test_minimum_event_duration_follows_a_lower_frame_rate():
    assert list_event_frames(write_result(create_frames([0, 2], 2))) == [(0, 2)]


@pytest.mark.parametrize(
    ("indices", "expected_intervals"),
    [([0, 1, 9], ["0.200,0.900,unmonitored"]), ([64, 65], ["0.000,6.400,unmonitored"]), ([0, 2, 6], [])],
)
def test_missing_frames_are_unmonitored_unless_they_are_few(indices, expected_intervals):
    assert list_intervals(write_result(create_frames(indices))) == expected_intervals


def test_long_gap_in_time_is_unmonitored_and_no_failure():
    first_frame, second_frame = create_frames([0, 1])
    result = write_result([first_frame, replace(second_frame, seconds=60)])
    assert list_intervals(result) == ["0.100,60.000,unmonitored"]
    assert not result.has_monitoring_failure


def test_outage_ends_the_open_event():
    changes = []
    _, writer = create_writer(on_change=lambda changed, has_ended: changes.append((type(changed).__name__, has_ended)))
    writer.add_frames(create_frames(range(10), 2))
    writer.add_outage(2)
    assert changes == [("Event", False), ("Event", True), ("HealthInterval", False)]


@pytest.mark.parametrize(("next_index", "expected_end"), [(60, "6.000"), (10, "5.000")], ids=["lost", "delayed"])
def test_outage_lasts_until_frames_resume(next_index, expected_end):
    result, writer = create_writer()
    writer.add_frames(create_frames(range(10)))
    writer.add_outage(2)
    writer.add_outage(4)
    writer.add_frames(create_frames([next_index]))
    assert list_intervals(result) == [f"1.000,{expected_end},offline"]


def test_unhealthy_time_joins_no_metric():
    result = write_result(
        create_frames(range(600)),
        create_frames(range(600, 1800), 9, HealthStatus.MOVED),
        create_frames(range(1800, 1820), 2),
    )
    labels = np.isin(range(1820), [*range(700, 710), *range(1800, 1820)])
    assert format_metrics([result], {"a": labels}) == {
        "AUC under standard": "100.00%",
        "AP": "100.00%",
        "EER": "0.00%",
        "Events caught": "1 of 1",
        "False alarms": "0 in 1.0 minutes of normal footage",
        "Left out of the metrics": "moved for 120.0 s; labelled events entirely within that time: 1",
    }


def test_video_without_a_healthy_frame_has_no_normal_time():
    result = write_result(create_frames(range(10), 9, HealthStatus.COVERED))
    assert count_events([result], {"a": np.zeros(10, bool)}).normal_seconds == 0


def test_events_match_dataset_labels_after_missing_frames():
    result = write_result(create_frames(range(10)), create_frames(range(50, 60), 2), create_frames(range(60, 70)))
    counts = count_dataset_events([result], {"a": np.isin(range(70), range(50, 60))})
    assert counts.detected_count == 1
    assert counts.false_alarm_count == 0
    assert counts.normal_seconds == pytest.approx(2)


def test_thumbnail_uses_the_intensity_range():
    thermal_image = np.full((8, 8, 1), 1500, np.uint16)
    frames = [replace(frame, source_frame=ArrayFrame(thermal_image, 0)) for frame in create_frames(range(5), 2)]
    (event,) = write_result(frames, intensity_range=(1000, 2000)).events
    thumbnail = Image.open(io.BytesIO(base64.b64decode(event.thumbnail.partition(",")[2])))
    assert np.mean(thumbnail) == pytest.approx(128, abs=2)


@pytest.fixture
def score_with_changed_frames(run_cli, camera_checkpoint, monkeypatch):
    """Run `score` on 2 seconds of video whose second half has the given `FrameResult` fields."""
    add_frames = ResultWriter.add_frames

    def run(*arguments, exit_code, **fields):
        def add_changed_frames(writer, frames):
            add_frames(writer, [replace(frame, **fields) if frame.frame >= 10 else frame for frame in frames])

        monkeypatch.setattr(ResultWriter, "add_frames", add_changed_frames)
        return run_cli(
            "score",
            camera_checkpoint,
            write_video("a.mp4", generate_video(20)),
            *arguments,
            "--out",
            "report",
            exit_code=exit_code,
        )

    return run


@pytest.mark.slow
@pytest.mark.parametrize("status", UNHEALTHY_STATUSES)
def test_status_is_written_printed_and_reported(score_with_changed_frames, status):
    output = score_with_changed_frames(status=status, exit_code=0 if status is HealthStatus.UNMONITORED else 3)
    assert read_csv_rows("report/health.csv") == [
        {"video": "a", "start_s": "1.000", "end_s": "2.000", "status": status}
    ]
    assert f"a: 0:01.0 to 0:02.0, camera {status}" in output
    assert f"Camera health: {status} for 1.0 s" in Path("report/report.html").read_text()


@pytest.mark.slow
def test_unsupported_frame_rate_exits_with_3(score_with_changed_frames):
    output = score_with_changed_frames(status=HealthStatus.UNMONITORED, has_unsupported_rate=True, exit_code=3)
    assert "unmonitored" in output


@pytest.mark.slow
def test_error_takes_precedence_over_a_camera_failure(score_with_changed_frames):
    assert "absent.mp4" in score_with_changed_frames("absent.mp4", status=HealthStatus.FROZEN, exit_code=1)


@pytest.mark.slow
def test_healthy_video_has_an_empty_health_file(score_with_changed_frames):
    score_with_changed_frames(exit_code=0)
    assert Path("report/health.csv").read_text() == "video,start_s,end_s,status\n"
