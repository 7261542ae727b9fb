"""Scoring live sources: a test server on the loopback address, a fake webcam, and scripted frames."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
import torch

from vadbench.benchmarks.camera import live_session
from vadbench.benchmarks.camera.live_session import OutageDetector, stop_on_signals
from vadbench.benchmarks.cli import main
from vadbench.benchmarks.commands import score as score_command
from vadbench.datamodules.video import live
from vadbench.datamodules.video.frames import ArrayFrame
from vadbench.filesystem import list_visible_paths

from helpers.scenes import generate_speed_anomaly, generate_video, read_csv_rows, write_video

PROCESS_TIMEOUT_SECONDS = 120
requires_fork = pytest.mark.skipif(sys.platform != "linux" or torch.cuda.is_available(), reason="fork is unsafe")


@pytest.fixture
def serve_responses(monkeypatch):
    """Return a function that queues response bodies (None for 401) and returns the server's URL, with a password."""
    monkeypatch.setattr(live, "RETRY_DELAY_RANGE_SECONDS", (0.01, 0.01))
    monkeypatch.setattr(live_session, "DISCONNECT_TIMEOUT_SECONDS", PROCESS_TIMEOUT_SECONDS)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    pending_bodies = []
    sources = []
    enter_source = live.LiveSource.__enter__

    def record_and_enter_source(source):
        sources.append(source)
        return enter_source(source)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if not pending_bodies:
                sources[-1].stop()
            body = pending_bodies.pop(0) if pending_bodies else None
            if body is None:
                self.send_error(401)
                return
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    def queue_bodies(*bodies):
        pending_bodies.extend(bodies)
        return f"http://me:secret@127.0.0.1:{server.server_port}/secret?pwd=secret"

    monkeypatch.setattr(live.LiveSource, "__enter__", record_and_enter_source)
    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield queue_bodies
    server.shutdown()
    server.server_close()


@pytest.fixture
def reconnected_output(run_cli, camera_checkpoint, serve_responses):
    """The output for a stream of 40 normal frames, a refused connection and 100 frames with an event."""
    first_body, second_body = (
        Path(write_video("a.ts", frames)).read_bytes()
        for frames in (generate_video(40, seed=5), generate_speed_anomaly())
    )
    return run_cli("score", camera_checkpoint, serve_responses(first_body, None, second_body), "--out", "report")


def get_setup_log(caplog):
    return "\n".join(record.getMessage() for record in caplog.get_records("setup"))


@pytest.mark.slow
def test_scoring_continues_after_a_reconnection(reconnected_output, caplog):
    (event,) = read_csv_rows("report/events.csv")
    assert len(read_csv_rows("report/scores.csv")) == 140
    assert 68 <= int(event["start_frame"]) <= 80
    assert reconnected_output.index("event began") < reconnected_output.index("event ended")
    assert "connected again" in get_setup_log(caplog)


@pytest.mark.slow
def test_password_is_in_no_output(reconnected_output, caplog):
    assert "secret" not in reconnected_output
    assert "secret" not in get_setup_log(caplog)
    assert "secret" not in "".join(path.read_text() for path in Path("report").iterdir())


@pytest.mark.slow
def test_later_run_archives_live_results(run_cli, camera_checkpoint, reconnected_output):
    (live_event,) = read_csv_rows("report/events.csv")
    run_cli("score", camera_checkpoint, "a.ts", "--out", "report")
    assert read_csv_rows(next(Path("report/superseded").glob("*/events.csv"))) == [live_event]


@pytest.mark.slow
def test_stream_that_never_responds_writes_nothing(run_cli, camera_checkpoint, serve_responses):
    output = run_cli("score", camera_checkpoint, serve_responses(None), "--out", "report", expect_failure=True)
    assert "gave no frame" in output
    assert "secret" not in output
    assert list_visible_paths(Path("report")) == []


def test_unsupported_url_is_not_quoted(run_cli, camera_checkpoint):
    assert "secret" not in run_cli(
        "score", camera_checkpoint, "ftp://me:secret@127.0.0.1/a", "--out", "report", expect_failure=True
    )


@pytest.mark.parametrize("url", ["rtsp://127.0.0.1/password=secret", "http://me:secret@127.0.0.1/", "cam/v?pwd=secret"])
def test_misplaced_url_is_not_quoted(run_cli, capsys, url):
    assert "secret" not in run_cli("score", url, "m.ckpt", "--out", "report", expect_failure=True)
    with pytest.raises(SystemExit):
        run_cli("score", "m.ckpt", "a.mp4", "--out", "report", url)
    assert "secret" not in capsys.readouterr().err


@pytest.mark.slow
def test_skipped_frames_are_counted_and_keep_their_indices(run_cli, camera_checkpoint, monkeypatch):
    images = iter(np.repeat(generate_video(150, seed=5), 3, axis=3))
    sources = []
    read_batches = live.LiveSource.iterate_batches

    class FakeCapture:
        def __init__(self, camera_index):
            assert camera_index == 3

        def read(self):
            image = next(images, None)
            if image is None:
                while not sources:
                    time.sleep(0.01)
                sources[0].stop()
            return image is not None, image

        def isOpened(self):
            return True

        def release(self):
            pass

    def read_batches_after_stop(source):
        sources.append(source)
        source._stopped.wait(PROCESS_TIMEOUT_SECONDS)
        return read_batches(source)

    monkeypatch.setattr(cv2, "VideoCapture", FakeCapture)
    monkeypatch.setattr(live.LiveSource, "iterate_batches", read_batches_after_stop)
    run_cli("score", camera_checkpoint, 3, "--fps", 10, "--out", "report")
    assert [int(row["frame"]) for row in read_csv_rows("report/scores.csv")] == list(range(128, 150))
    assert "128 frames were skipped" in Path("report/report.html").read_text()
    assert read_csv_rows("report/health.csv")[0]["status"] == "unmonitored"


class ScriptedSource(live.LiveSource):
    """Yields `images` one at a time, disconnects, yields `empty_batch_count` empty batches, and calls `on_end`."""

    def __init__(self, images, empty_batch_count=0, on_end=lambda: None):
        super().__init__("0", fps=10)
        self.has_exact_timestamps = True
        self._images = images
        self._empty_batch_count = empty_batch_count
        self._on_end = on_end

    def __enter__(self):
        return self

    def fps(self):
        return 10

    def iterate_batches(self):
        for index, image in enumerate(self._images):
            yield [ArrayFrame(image, index / 10)]
        yield from [[]] * self._empty_batch_count
        self._on_end()


@pytest.fixture
def use_source(monkeypatch):
    """Return a function that makes `score` read a `ScriptedSource`, which is offline from its first empty batch."""
    monkeypatch.setattr(live_session, "DISCONNECT_TIMEOUT_SECONDS", -1)
    return lambda source: monkeypatch.setattr(score_command, "LiveSource", lambda *_: source)


@pytest.mark.slow
def test_stream_that_dies_is_offline(run_cli, camera_checkpoint, use_source):
    use_source(ScriptedSource(generate_speed_anomaly()[:50], empty_batch_count=3))
    output = run_cli("score", camera_checkpoint, 0, "--out", "report", exit_code=3)
    assert [(row["start_s"], row["status"]) for row in read_csv_rows("report/health.csv")] == [("5.000", "offline")]
    assert read_csv_rows("report/events.csv")[0]["end_frame"] == "49"
    assert output.index("event ended") < output.index("offline, began at 0:05.0") < output.index("offline, ended")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("is_connected", "expected_exit_code", "expected_statuses"), [(False, 3, ["offline"]), (True, 0, [])]
)
def test_disconnection_at_the_time_limit_is_offline(
    run_cli, camera_checkpoint, use_source, is_connected, expected_exit_code, expected_statuses
):
    source = ScriptedSource(generate_video(20, seed=5))
    source.disconnection_count = 1
    source.is_connected = is_connected
    use_source(source)
    run_cli("score", camera_checkpoint, 0, "--seconds", 1e-9, "--out", "report", exit_code=expected_exit_code)
    assert [row["status"] for row in read_csv_rows("report/health.csv")] == expected_statuses


def score_until_signal(camera_checkpoint, use_source, stop_signal, empty_batch_count=0):
    """Score in a child process that receives `stop_signal` during an event, and return its exit code."""

    def run_score():
        gc.freeze()  # freeing a decoder of the parent would join threads that a fork does not have
        torch.set_num_threads(1)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        sys.exit(main(["score", str(camera_checkpoint), "0", "--overlay", "--out", "report"]))

    use_source(
        ScriptedSource(
            generate_speed_anomaly()[:60], empty_batch_count, on_end=lambda: os.kill(os.getpid(), stop_signal)
        )
    )
    process = multiprocessing.get_context("fork").Process(target=run_score)
    thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)  # a fork inherits OpenCV's pool without its threads
    process.start()
    cv2.setNumThreads(thread_count)
    process.join(PROCESS_TIMEOUT_SECONDS)
    exit_code = process.exitcode
    process.kill()
    return exit_code


def count_overlay_frames():
    with av.open("report/overlays/camera 0.mp4") as container:
        return sum(1 for _ in container.decode(video=0))


@pytest.mark.slow
@requires_fork
def test_sigkill_leaves_the_open_event_and_a_playable_overlay(camera_checkpoint, use_source):
    assert score_until_signal(camera_checkpoint, use_source, signal.SIGKILL) == -signal.SIGKILL
    (event,) = read_csv_rows("report/events.csv")
    assert 28 <= int(event["start_frame"]) <= 40
    assert count_overlay_frames() >= 50


@pytest.mark.slow
@requires_fork
def test_sigkill_leaves_the_open_health_interval(camera_checkpoint, use_source):
    score_until_signal(camera_checkpoint, use_source, signal.SIGKILL, empty_batch_count=1)
    assert [row["status"] for row in read_csv_rows("report/health.csv")] == ["offline"]


@pytest.mark.slow
@requires_fork
def test_results_of_a_killed_run_are_archived(run_cli, camera_checkpoint, use_source):
    score_until_signal(camera_checkpoint, use_source, signal.SIGKILL)
    run_cli("score", camera_checkpoint, write_video("a.mp4", generate_video(4)), "--out", "report")
    archived_names = {path.name for path in Path("report/superseded").rglob("*.*")}
    assert archived_names == {"scores.csv", "events.csv", "health.csv", "camera 0.mp4"}


@pytest.mark.slow
@requires_fork
def test_sighup_completes_all_results(camera_checkpoint, use_source):
    assert score_until_signal(camera_checkpoint, use_source, signal.SIGHUP) == 0
    assert read_csv_rows("report/events.csv")[0]["end_frame"] == "59"
    assert count_overlay_frames() == 60
    assert "1 event in 1 video" in Path("report/report.html").read_text()


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="needs SIGHUP")
def test_ignored_sighup_stays_ignored():
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with stop_on_signals(ScriptedSource([])):
        handler = signal.getsignal(signal.SIGHUP)
    signal.signal(signal.SIGHUP, previous_handler)
    assert handler is signal.SIG_IGN


@pytest.mark.slow
def test_closed_terminal_does_not_prevent_the_report(run_cli, camera_checkpoint, use_source, monkeypatch):
    def raise_broken_pipe(*_):
        raise BrokenPipeError

    monkeypatch.setattr(score_command, "_print_live_change", raise_broken_pipe)
    use_source(ScriptedSource(generate_speed_anomaly()[:50]))
    run_cli("score", camera_checkpoint, 0, "--out", "report")
    assert "1 event in 1 video" in Path("report/report.html").read_text()


@pytest.mark.parametrize(
    ("frame_seconds", "is_connected", "now", "expected_outage_seconds"),
    [(0, True, 2, None), (0, True, 4, 4), (0, False, 0.5, None), (0, False, 2, 2), (6, True, 7, None)],
    ids=["jitter", "stall", "reconnecting", "disconnected", "segment-ahead-of-time"],
)
def test_outage_timeout(frame_seconds, is_connected, now, expected_outage_seconds):
    detector = OutageDetector(fps=10, start_time=0)
    detector.update([ArrayFrame(None, frame_seconds)], is_connected=True, now=0)
    assert detector.update([], is_connected, now) == expected_outage_seconds
