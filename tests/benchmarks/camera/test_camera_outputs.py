"""The files and messages that `vadbench score` writes for recordings."""

import re
import tracemalloc
from pathlib import Path

import av
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

from vadbench.benchmarks.camera import writers
from vadbench.benchmarks.camera.model import CameraModel
from vadbench.benchmarks.camera.session import ScoringSession
from vadbench.datamodules.video.discovery import find_videos
from vadbench.datamodules.video.reader import VideoFileReader
from vadbench.leaderboard.records import read_record

from helpers.indexed_videos import write_indexed_video
from helpers.reference_metrics import compute_pairwise_auc
from helpers.scenes import (
    generate_speed_anomaly,
    generate_video,
    is_speed_anomaly_event,
    read_csv_rows,
    read_report_scores,
    write_video,
)

UNCALIBRATED_MODEL = (
    Path(__file__).parents[2] / "compatibility/0.3.0/runs/released/synthetic/frame-difference/seed-0/model.ckpt"
)


@pytest.fixture
def labeled_run(run_score):
    """The output and the events for a normal video of 60 frames and an anomalous one of 100."""
    write_video("today/a <b>.mp4", generate_speed_anomaly())
    write_video("today/=quiet.mp4", generate_video(60, seed=5))
    Path("labels.csv").write_text("video,start,end\na <b>.mp4,0:03,6.4\n")
    return run_score("today", "--labels", "labels.csv")


@pytest.mark.slow
def test_event_row_matches_the_scores(labeled_run):
    _, events = labeled_run
    (event,) = read_csv_rows("report/events.csv")
    assert is_speed_anomaly_event(events)
    assert list(event) == ["video", "start_s", "end_s", "start_frame", "end_frame", "peak"]
    assert float(event["end_s"]) == pytest.approx(int(event["end_frame"]) / 10)
    assert float(event["peak"]) == read_report_scores().max()


@pytest.mark.slow
def test_video_names_are_escaped(labeled_run):
    frames = [(row["video"], row["frame"]) for row in read_csv_rows("report/scores.csv")]
    page = Path("report/report.html").read_text()
    assert frames[59:61] == [("'=quiet", "59"), ("a <b>", "0")]
    assert "a <b>" not in page
    assert "a &lt;b&gt;" in page


@pytest.mark.slow
def test_event_has_a_box_a_reason_and_a_thumbnail(labeled_run):
    output, _ = labeled_run
    top, bottom = map(int, re.search(r"y (\d+)-(\d+): 3\.\d times the usual speed here", output).groups())
    assert 40 <= top < 62 < bottom <= 84
    assert Path("report/report.html").read_text().count("data:image/jpeg") == 1


@pytest.mark.slow
def test_metrics_match_the_reference(labeled_run):
    output, _ = labeled_run
    smoothed = np.concatenate(
        [gaussian_filter1d(scores, 3, mode="nearest") for scores in np.split(read_report_scores(), [60])]
    )
    assert f"AUC under standard: {compute_pairwise_auc(smoothed, np.isin(range(160), range(90, 125))):.2%}" in output
    assert "Events caught: 1 of 1\nFalse alarms: 0" in output


@pytest.mark.slow
def test_overlay_marks_the_event_in_a_browser_format(run_score):
    run_score(write_video("a <b>.mp4", generate_speed_anomaly()), "--overlay")
    with av.open(next(Path("report/overlays").glob("a*.mp4"))) as container:
        codec = container.streams.video[0].codec_context
        is_red = [frame.to_ndarray(format="rgb24")[-3, -3, 0] > 150 for frame in container.decode(video=0)]
        assert codec.name == "h264"
        assert codec.pix_fmt == "yuv420p"
    assert len(is_red) == 100
    assert not is_red[20]
    assert is_red[50]


@pytest.fixture
def damaged_videos():
    contents = Path(write_video("in/good.mp4", generate_speed_anomaly())).read_bytes()
    write_video("in/single.mp4", generate_video(1))
    Path("in/cut.mp4").write_bytes(contents[: len(contents) // 2])
    Path("in/empty.mp4").touch()
    Path("in/text.mp4").write_bytes(b"no video " * 99)


@pytest.mark.slow
def test_damaged_files_do_not_affect_other_results(run_score, damaged_videos):
    Path("labels.csv").write_text("video,start,end\ngood,3,6.4\ncut,8,9\n")
    output, events = run_score("in", "absent.mp4", "--labels", "labels.csv", expect_failure=True)
    assert "Events caught: 1 of 1" in output
    assert is_speed_anomaly_event([event for event in events if event[0] == "good"])
    assert {row["video"] for row in read_csv_rows("report/scores.csv")} == {"cut", "good", "single"}
    for expected_text in ("should have 100 frames", "empty.mp4", "text.mp4", "absent.mp4"):
        assert expected_text in output


@pytest.mark.slow
def test_run_that_scores_nothing_leaves_the_earlier_results(run_score, damaged_videos):
    _, earlier_events = run_score("in/good.mp4")
    _, events = run_score("in/empty.mp4", expect_failure=True)
    assert events == earlier_events
    assert not Path("report/superseded").exists()


def test_video_without_a_frame_rate_needs_fps(run_cli, camera_checkpoint):
    video_path = write_indexed_video("raw.mjpeg", np.arange(30) / 10, "mjpeg", fps=10)
    output = run_cli("score", camera_checkpoint, video_path, "--out", "report", expect_failure=True)
    assert "states no frame rate; specify it with --fps (the model's rate is 10)" in output


def test_fps_is_required_if_neither_video_nor_model_has_one(run_cli, monkeypatch):
    monkeypatch.setattr(VideoFileReader, "fps", None)
    assert "--fps" in run_cli(
        "score", UNCALIBRATED_MODEL, write_video("a.mp4", generate_video(4)), "--out", "report", expect_failure=True
    )


@pytest.mark.slow
def test_memory_does_not_grow_with_the_video(camera_checkpoint, monkeypatch):
    monkeypatch.setattr(writers, "MAX_CURVE_POINT_COUNT", 50)
    session = ScoringSession(CameraModel.load(camera_checkpoint), None, Path())
    peak_byte_counts = []
    for frame_count in (100, 100, 1000):
        (video,), _ = find_videos(
            [Path(write_video("a.mp4", np.resize(generate_video(20), (frame_count, 120, 160, 1))))], None
        )
        tracemalloc.start()
        result = session.score_recording(video, Path("rows"), keep_scores=False)
        peak_byte_counts.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert result.frame_count == 1000
    assert len(result.curve) <= 50
    assert peak_byte_counts[2] < peak_byte_counts[1] + 200_000


@pytest.mark.slow
def test_labelled_directory_is_a_dataset_and_its_checkpoint_scores(run_cli, run_score):
    write_video("my gate/Train/a.mp4", generate_video(150))
    write_video("my gate/Test/b.mkv", generate_speed_anomaly())
    assert "labels.csv" in run_cli("bench", "--datasets", "my gate", expect_failure=True)
    Path("my gate/labels.csv").write_text("video,start,end\nb,3,6.4\n")
    assert "## demo: my gate" in run_cli("bench", "--datasets", "my gate", "--methods", "scene-prior")
    run_directory = Path("runs/demo/my gate/scene-prior/seed-0")
    record = read_record(run_directory / "record.json")
    assert record.by_video.anomalous == [35]
    assert record.metrics["standard"].auc > 0.95
    run_cli("leaderboard", "--recompute")
    assert run_score("my gate/Test", model=run_directory / "model.ckpt")[1] == []
    assert read_report_scores() == pytest.approx(
        [float(row["score"]) for row in read_csv_rows(run_directory / "scores.csv")], abs=0.5
    )
    assert "| 1 of 1 " in run_cli("check-alarms", "my gate")
