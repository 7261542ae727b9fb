"""Scoring a live source. Results are written as they arise, so a killed process loses at most the last second."""

import logging
import math
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from vadbench.benchmarks.camera.result_directory import ResultDirectory, write_events_and_health
from vadbench.benchmarks.camera.results import Event, HealthInterval, VideoResult
from vadbench.benchmarks.camera.scorer import VideoScorer
from vadbench.benchmarks.camera.session import ScoringSession
from vadbench.benchmarks.camera.writers import ChangeCallback, ResultWriter
from vadbench.datamodules.video.frames import TimedFrame
from vadbench.datamodules.video.live import LiveSource
from vadbench.errors import InputError
from vadbench.filesystem import attach_path_to_disk_full_errors
from vadbench.leaderboard.evaluation.prediction_files.scores import COLUMNS, write_csv
from vadbench.leaderboard.records import SCORES_FILE

SAVE_INTERVAL_SECONDS = 1.0  # between updates of an open event's or health interval's row
DISCONNECT_TIMEOUT_SECONDS = 1.0
STALL_TIMEOUT_SECONDS = 3.0
TIMEOUT_INTERVAL_COUNT = 3  # frame intervals that are added to each timeout, for slow cameras
MAX_LEAD_SECONDS = 10.0
STOP_SIGNALS = [member for member in signal.Signals if member.name in ("SIGINT", "SIGTERM", "SIGHUP")]

logger = logging.getLogger("vadbench")


class OutageDetector:
    """Decides from arrival times whether a live source is offline. Times are those of `time.monotonic`."""

    def __init__(self, fps: float, start_time: float) -> None:
        self._margin_seconds = TIMEOUT_INTERVAL_COUNT / fps
        self._start_time = start_time
        self._last_arrival_time = start_time
        self._lead_seconds = 0.0

    def update(self, frames: Sequence[TimedFrame], is_connected: bool, now: float) -> float | None:
        """Take the newly arrived frames. Return the seconds since the last frame if the source is offline."""
        if frames:
            self._last_arrival_time = now
            # A segmented stream such as HLS delivers frames ahead of their timestamps and then pauses.
            self._lead_seconds = min(max(frames[-1].seconds - (now - self._start_time), 0.0), MAX_LEAD_SECONDS)
            return None
        timeout_seconds = STALL_TIMEOUT_SECONDS + self._lead_seconds if is_connected else DISCONNECT_TIMEOUT_SECONDS
        idle_seconds = self.get_idle_seconds(now)
        return idle_seconds if idle_seconds > timeout_seconds + self._margin_seconds else None

    def get_idle_seconds(self, now: float) -> float:
        """Return the time since the last frame arrived."""
        return now - self._last_arrival_time


class LiveSession:
    """Scores `source` into `directory`.

    Args:
        on_change: Called when an event or a health interval starts and when it ends, once its row is on disk.
    """

    def __init__(
        self, session: ScoringSession, source: LiveSource, directory: ResultDirectory, on_change: ChangeCallback
    ) -> None:
        self._session = session
        self._source = source
        self._directory = directory
        self._on_change = on_change
        self._result = VideoResult(source.name)
        self._last_save_time = -math.inf

    def run(self, max_seconds: float | None) -> VideoResult:
        """Score until the source ends or is stopped, or until `max_seconds` have passed."""
        source = self._source
        result = self._result
        with source, attach_path_to_disk_full_errors(self._directory.path):
            result.fps = source.fps() or self._session.model.fps  # raises if the source delivers no frame
            with self._directory.replace_results() as staging_directory:
                write_csv(staging_directory / SCORES_FILE, COLUMNS, [])
                write_events_and_health(staging_directory, [])
            logger.info("Watching %s at %.4g frames a second. Press Ctrl-C to stop", source.name, result.fps)
            with (
                (self._directory.path / SCORES_FILE).open("a", buffering=1, encoding="utf-8", newline="") as file,
                self._session.open_pipeline(
                    result,
                    file,
                    has_exact_timestamps=source.has_exact_timestamps,
                    is_live=True,
                    on_change=self._handle_change,
                ) as (scorer, writer),
            ):
                try:
                    self._score_batches(scorer, writer, max_seconds or math.inf)
                except InputError as error:
                    result.error_messages.append(str(error))
        result.notes.append(
            f"{source.skipped_frame_count} frames were skipped to keep up, "
            f"and it dropped {source.disconnection_count} times"
        )
        logger.info("%s: %s", source.name, result.notes[-1])
        return result

    def _score_batches(self, scorer: VideoScorer, writer: ResultWriter, max_seconds: float) -> None:
        source = self._source
        start_time = time.monotonic()
        outage_detector = OutageDetector(self._result.fps, start_time)
        is_offline = has_expired = is_disconnected_at_expiry = False
        for frames in source.iterate_batches():
            outage_seconds = outage_detector.update(frames, source.is_connected, time.monotonic())
            if frames:
                if any(frame.dropped_frame_count for frame in frames):
                    logger.warning("%s: behind, with %d frames skipped so far", source.name, source.skipped_frame_count)
                is_offline = False
                writer.add_frames(scorer.push(frames))
            elif outage_seconds is not None:
                if not is_offline:
                    writer.add_frames(scorer.finish())  # the results that were waiting for later frames
                is_offline = True
                writer.add_outage(outage_seconds)
            if writer.has_open_range and time.monotonic() >= self._last_save_time + SAVE_INTERVAL_SECONDS:
                self._save_events_and_health()
            if not has_expired and time.monotonic() >= start_time + max_seconds:
                has_expired = True
                is_disconnected_at_expiry = source.disconnection_count > 0 and not source.is_connected
                source.stop()
        writer.add_frames(scorer.finish())
        if is_disconnected_at_expiry:  # the source can no longer reconnect within `DISCONNECT_TIMEOUT_SECONDS`
            writer.add_outage(max(outage_detector.get_idle_seconds(time.monotonic()), 1 / self._result.fps))

    def _handle_change(self, time_range: Event | HealthInterval, has_ended: bool) -> None:
        self._save_events_and_health()
        try:
            self._on_change(time_range, has_ended)
        except OSError:  # the terminal or pipe was closed, which must not prevent the report
            self._source.stop()

    def _save_events_and_health(self) -> None:
        write_events_and_health(self._directory.path, [self._result])
        self._last_save_time = time.monotonic()


@contextmanager
def stop_on_signals(source: LiveSource) -> Iterator[None]:
    """Make `STOP_SIGNALS` stop `source`, so that scoring ends normally. Under `nohup`, SIGHUP stays ignored."""
    previous_handlers = {}
    for stop_signal in STOP_SIGNALS:
        if stop_signal.name != "SIGHUP" or signal.getsignal(stop_signal) is not signal.SIG_IGN:
            previous_handlers[stop_signal] = signal.signal(stop_signal, lambda *_: source.stop())
    try:
        yield
    finally:
        for stop_signal, handler in previous_handlers.items():
            signal.signal(stop_signal, handler)
