"""Turns the frame results of one video into score rows, overlay frames and a `VideoResult`."""

import heapq
from collections.abc import Callable, Sequence
from typing import NamedTuple, TextIO

import numpy as np

from vadbench.benchmarks.camera.annotations import FrameAnnotator
from vadbench.benchmarks.camera.events import AlarmParameters, EventDetector, Span
from vadbench.benchmarks.camera.health import HealthStatus
from vadbench.benchmarks.camera.health_timeline import HealthTimeline
from vadbench.benchmarks.camera.results import Event, FrameRun, HealthInterval, VideoResult
from vadbench.benchmarks.camera.scorer import FrameResult
from vadbench.datamodules.video.frames import IntensityRange
from vadbench.datamodules.video.writer import VideoWriter
from vadbench.leaderboard.evaluation.prediction_files.scores import format_csv_rows

# Limits for each video, which bound the memory and the size of the report.
MAX_EVENT_THUMBNAIL_COUNT = 100
MAX_HEALTH_THUMBNAIL_COUNT = 20
MAX_CURVE_POINT_COUNT = 2000

ChangeCallback = Callable[[Event | HealthInterval, bool], None]  # what changed, and whether it has ended


class KeyFrameRank(NamedTuple):
    """Scores tend to peak as an object leaves the image, so a box that touches no border takes precedence."""

    is_box_inside_image: bool
    score: float


class ResultWriter:
    """Updates `result` frame by frame. Its events and health intervals include the open ones at all times.

    Args:
        result: The result to update, whose `fps` is set.
        alarm: None to detect no events.
        scores_file: Receives a CSV row for each frame.
        overlay_writer: Receives each annotated frame.
        intensity_range: The model's, for rendering frames of more than 8 bits.
        keep_scores: Whether to store each frame's score and timestamp in `result`.
        on_change: Called when an event or a health interval starts and when it ends, after `result` is updated.
    """

    def __init__(
        self,
        result: VideoResult,
        alarm: AlarmParameters | None,
        scores_file: TextIO,
        overlay_writer: VideoWriter | None = None,
        intensity_range: IntensityRange | None = None,
        keep_scores: bool = False,
        on_change: ChangeCallback = lambda time_range, has_ended: None,
    ) -> None:
        self._result = result
        self._scores_file = scores_file
        self._overlay_writer = overlay_writer
        self._keep_scores = keep_scores
        self._on_change = on_change
        self._annotator = FrameAnnotator(intensity_range)
        self._event_detector = EventDetector[FrameResult](alarm, result.fps) if alarm else None
        self._health_timeline = HealthTimeline(result.health_intervals, result.fps, on_change)
        self._key_frame: FrameResult | None = None  # of the open event
        self._key_frame_rank = KeyFrameRank(False, -np.inf)
        self._event_thumbnail_heap: list[tuple[float, int]] = []  # peak score and event index
        self._health_thumbnail_count = 0
        self._curve_frame_count = 0
        self._curve_bin_size = 1

    @property
    def has_open_range(self) -> bool:
        """Whether an event or a health interval is in progress."""
        return self._key_frame is not None or self._health_timeline.open_interval is not None

    def add_frames(self, frame_results: Sequence[FrameResult]) -> None:
        rows = [(self._result.name, frame.frame, np.float32(frame.score)) for frame in frame_results]
        self._scores_file.write(format_csv_rows(rows))
        for frame_result in frame_results:
            self._record_frame(frame_result)
            is_event = self._update_event(frame_result)
            self._update_health(frame_result)
            if self._overlay_writer:
                image = self._annotator.render_overlay_frame(frame_result, is_event)
                self._overlay_writer.write(image, frame_result.seconds)

    def add_outage(self, outage_seconds: float) -> None:
        """Record that a live source has delivered no frame for `outage_seconds`. This ends an open event."""
        self._end_open_event()
        self._health_timeline.add_outage(outage_seconds)
        self._result.duration_seconds = self._result.health_intervals[-1].end_seconds

    def finish(self) -> None:
        """End the open event and the open health interval."""
        self._end_open_event()
        self._health_timeline.finish()

    def _record_frame(self, frame_result: FrameResult) -> None:
        result = self._result
        result.frame_count += 1
        result.has_unsupported_rate |= frame_result.has_unsupported_rate
        result.duration_seconds = frame_result.seconds + 1 / result.fps
        run = result.frame_runs[-1] if result.frame_runs else None
        if run and run.status is frame_result.status and run.first_index + run.frame_count == frame_result.frame:
            run.frame_count += 1
        else:
            result.frame_runs.append(FrameRun(frame_result.frame, 1, frame_result.status))
        if self._keep_scores:
            result.scores.append(frame_result.score)
            result.timestamps.append(frame_result.seconds)
        if frame_result.status is HealthStatus.HEALTHY:
            self._add_curve_point((frame_result.score, frame_result.seconds))

    def _add_curve_point(self, point: tuple[float, float]) -> None:
        """Keep the maximum of each bin, and merge pairs of bins whenever their number reaches the limit."""
        curve = self._result.curve
        if self._curve_frame_count % self._curve_bin_size:
            curve[-1] = max(curve[-1], point)
        else:
            if len(curve) == MAX_CURVE_POINT_COUNT:
                curve[:] = map(max, curve[0::2], curve[1::2])
                self._curve_bin_size *= 2
            curve.append(point)
        self._curve_frame_count += 1

    def _update_health(self, frame_result: FrameResult) -> None:
        self._health_timeline.add_frame(frame_result)
        interval = self._health_timeline.open_interval
        if interval is None or interval.thumbnail or not interval.status.is_failure:
            return
        if self._health_thumbnail_count < MAX_HEALTH_THUMBNAIL_COUNT:
            interval.thumbnail = self._annotator.render_thumbnail(frame_result, is_event=False)
            self._health_thumbnail_count += 1

    def _update_event(self, frame_result: FrameResult) -> bool:
        """Pass the frame to the event detector, and return whether it is part of an event."""
        detector = self._event_detector
        if detector is None:
            return False
        if frame_result.status.is_failure:
            self._end_open_event()
            return False
        self._finalize_event(detector.push(frame_result, is_monitored=frame_result.status is HealthStatus.HEALTHY))
        if not (detector.is_active and detector.open_span):
            return False
        self._extend_event(detector.open_span, frame_result)
        return True

    def _extend_event(self, span: Span[FrameResult], frame_result: FrameResult) -> None:
        events = self._result.events
        is_new_event = self._key_frame is None
        if is_new_event:
            events.append(
                Event(
                    start_seconds=span.start.seconds,
                    end_seconds=span.end.seconds,
                    start_frame=span.start.frame,
                    end_frame=span.end.frame,
                    peak_score=span.peak.score,
                    key_frame_seconds=frame_result.seconds,
                    box=None,
                    reason="",
                )
            )
        event = events[-1]
        event.end_seconds = span.end.seconds
        event.end_frame = span.end.frame
        event.peak_score = span.peak.score
        self._update_key_frame(event, frame_result)
        if is_new_event:
            self._on_change(event, False)

    def _update_key_frame(self, event: Event, frame_result: FrameResult) -> None:
        if KeyFrameRank(True, frame_result.score) <= self._key_frame_rank:
            return  # it cannot rank higher, which saves computing its box
        box = frame_result.box
        width, height = frame_result.source_frame.size
        is_box_inside_image = box is not None and min(box[0], box[1], width - box[2], height - box[3]) > 0
        rank = KeyFrameRank(is_box_inside_image, frame_result.score)
        if rank > self._key_frame_rank:
            self._key_frame = frame_result
            self._key_frame_rank = rank
            event.key_frame_seconds = frame_result.seconds
            event.box = box
            event.reason = frame_result.reason

    def _end_open_event(self) -> None:
        if self._event_detector:
            self._finalize_event(self._event_detector.finish())

    def _finalize_event(self, finished_span: Span[FrameResult] | None) -> None:
        """Render the thumbnail of the event that has ended. Only the events with the highest peaks keep theirs."""
        if finished_span is None or self._key_frame is None:
            return
        events = self._result.events
        event = events[-1]
        event.thumbnail = self._annotator.render_thumbnail(self._key_frame, is_event=True)
        self._key_frame = None
        self._key_frame_rank = KeyFrameRank(False, -np.inf)
        heapq.heappush(self._event_thumbnail_heap, (event.peak_score, len(events) - 1))
        if len(self._event_thumbnail_heap) > MAX_EVENT_THUMBNAIL_COUNT:
            _, lowest_event_index = heapq.heappop(self._event_thumbnail_heap)
            events[lowest_event_index].thumbnail = ""
        self._on_change(event, True)
