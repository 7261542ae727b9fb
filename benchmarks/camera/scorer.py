"""Scoring of one video with a camera model: one result, with a score and a health status, for each frame."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vadbench.benchmarks.camera.debouncing import StatusDebouncer, SuspectedStatus
from vadbench.benchmarks.camera.frame_rate import FrameRateEstimator, interpolate_images
from vadbench.benchmarks.camera.freeze_detection import DuplicateFrameDetector
from vadbench.benchmarks.camera.health import HealthStatus
from vadbench.benchmarks.camera.model import CameraModel
from vadbench.benchmarks.camera.monitoring import CameraMonitor, WarningCallback, format_timestamp
from vadbench.benchmarks.camera.preprocessing import FramePreprocessor, is_aspect_ratio_different
from vadbench.datamodules.types import Boxes, Frame
from vadbench.datamodules.video.frames import TimedFrame
from vadbench.errors import InputError
from vadbench.leaderboard.evaluation.regions import extract_peak_boxes
from vadbench.lightning_modules.stream import Scores, Stream

FRAME_RATE_TOLERANCE = 0.1  # the relative difference up to which two frame rates are equal
MAX_DUPLICATE_COUNT = 2  # consecutive duplicates that take the score of their original
MIN_CONTINUOUS_SECONDS = 0.5  # between gaps; a shorter segment cannot raise an event
Box = tuple[int, int, int, int]


@dataclass(frozen=True)
class FrameResult:
    """The score of one frame. Unless `status` is `HEALTHY`, the score is finite but meaningless."""

    frame: int  # the index, counting dropped frames
    seconds: float
    source_frame: TimedFrame
    score: float = math.nan
    reason: str = ""
    anomaly_map: NDArray[np.float32] | None = None  # at the method's resolution
    regions: Boxes | None = None  # scored boxes, in fractions of the frame size
    status: HealthStatus = HealthStatus.HEALTHY
    has_unsupported_rate: bool = False  # the method cannot adapt to the frame rate; the status is not HEALTHY

    @property
    def box(self) -> Box | None:
        """The highest-scoring region: left, top, right and bottom in source pixels."""
        regions: NDArray[Any] | None = self.regions
        if regions is None and self.anomaly_map is not None:
            height, width = self.anomaly_map.shape
            regions = extract_peak_boxes(self.anomaly_map) / np.array([width, height, width, height, 1], np.float32)
        if regions is None or not len(regions):
            return None
        width, height = self.source_frame.size
        corners = regions[regions[:, 4].argmax(), :4] * (width, height, width, height)
        left, top, right, bottom = map(round, corners.tolist())
        return left, top, right, bottom


@dataclass
class _PendingFrame:
    result: FrameResult | None  # None for an interpolated image, whose score is discarded
    is_method_input: bool  # otherwise it takes the score of the preceding frame
    suspected_status: SuspectedStatus


class VideoScorer:
    """Scores the frames of one video, in order.

    Short gaps are interpolated. The method's stream is reset after a longer gap and after a global image change.
    Results are delayed by the method's latency and, while a camera failure is suspected, by a few seconds more.

    Args:
        model: The method and what `fit` stored about the camera.
        fps: The video's nominal frame rate.
        on_warning: Receives each message for the user.
        has_exact_timestamps: False if the timestamps are arrival times.
    """

    def __init__(
        self, model: CameraModel, fps: float, on_warning: WarningCallback, has_exact_timestamps: bool = True
    ) -> None:
        self.gap_count = 0  # the number of gaps in time so far
        self._model = model
        self._on_warning = on_warning
        self._has_exact_timestamps = has_exact_timestamps
        self._monitor: CameraMonitor | None = None
        self._stream: Stream | None = None
        self._detect_duplicate = DuplicateFrameDetector()
        self._debouncer = StatusDebouncer[FrameResult](1 / fps)
        self._images: list[Frame] = []  # not yet pushed to the stream
        self._pending_frames: deque[_PendingFrame] = deque()
        self._ready_results: list[FrameResult] = []
        self._previous_image: Frame | None = None
        self._previous_result: FrameResult | None = None
        self._suspected_status: SuspectedStatus = HealthStatus.HEALTHY
        self._next_frame_index = 0
        self._skipped_count = 0  # frames since the last one that the stride selected
        self._duplicate_count = 0
        self._gap_seconds = -math.inf  # the time of the latest gap that was not interpolated
        self._previous_seconds = 0.0  # of the latest distinct frame
        self._is_fragmented = False
        self._adapt_to_frame_rate(fps, "it has")

    def push(self, frames: Sequence[TimedFrame]) -> list[FrameResult]:
        """Add the next frames, and return the results that became final."""
        for frame in frames:
            self._enqueue_frame(frame)
        self._score_images()
        return self._pop_results()

    def finish(self) -> list[FrameResult]:
        """Return all remaining results. Frames that are pushed afterwards continue the video, as after a gap."""
        self._end_stream()
        self._add_final_results(self._debouncer.finish())
        return self._pop_results()

    def score_batches(self, frames: Iterable[TimedFrame]) -> Iterator[list[FrameResult]]:
        """Score a whole recording. If reading raises `InputError`, the earlier frames are scored first."""
        batch = []
        try:
            for frame in frames:
                batch.append(frame)
                if len(batch) >= self._method.execution.chunk:
                    full_batch, batch = batch, []
                    yield self.push(full_batch)
        except InputError:
            yield self.push(batch) + self.finish()
            raise
        yield self.push(batch) + self.finish()

    def _adapt_to_frame_rate(self, fps: float, message_prefix: str) -> None:
        method, calibration = self._model.method, self._model.calibration
        self._method = method
        self._stride = max(round(fps / calibration.fps), 1) if calibration else 1
        self._rate_estimator = FrameRateEstimator(self._stride / fps, self._has_exact_timestamps)
        self._has_unsupported_rate = False
        if calibration is None:
            return
        ratio = fps / self._stride / calibration.fps
        rates = f"{message_prefix} {fps:.4g} frames/s and the model {calibration.fps:.4g}"
        adapted_method = method if abs(ratio - 1) <= FRAME_RATE_TOLERANCE else method.adapt_to_frame_rate(ratio)
        if adapted_method is None:
            self._has_unsupported_rate = True
            self._on_warning(f"{rates}; the method cannot adapt to that rate, so these frames are unmonitored")
        elif adapted_method is not method or self._stride > 1:
            self._method = adapted_method
            self._on_warning(f"{rates}; the method adapts to that rate")

    def _create_monitor(self, frame: TimedFrame) -> CameraMonitor:
        preprocessor = self._model.preprocessor or FramePreprocessor(frame.size, not self._method.uses_color)
        preprocessor.validate_bit_depth(frame)
        if self._model.preprocessor is None:
            preprocessor = preprocessor.with_background([preprocessor.preprocess_frame(frame)])
        if (calibration := self._model.calibration) and is_aspect_ratio_different(frame.size, calibration.source_size):
            sizes = "it is {}x{} and the model {}x{}".format(*frame.size, *calibration.source_size)
            self._on_warning(f"{sizes}, another aspect ratio; it is stretched, which is valid only for the same view")
        return CameraMonitor(preprocessor, self._model.preprocessor is not None, self._on_warning)

    def _enqueue_frame(self, frame: TimedFrame) -> None:
        self._monitor = self._monitor or self._create_monitor(frame)
        frame_index = self._next_frame_index + frame.dropped_frame_count
        self._next_frame_index = frame_index + 1
        self._skipped_count += 1 + frame.dropped_frame_count
        is_method_input = False
        if self._stream is None or frame.is_discontinuous or self._skipped_count >= self._stride:
            self._skipped_count = 0
            is_method_input = self._enqueue_image(frame, self._monitor)
        result = FrameResult(frame_index, frame.seconds, frame, has_unsupported_rate=self._has_unsupported_rate)
        self._pending_frames.append(_PendingFrame(result, is_method_input, self._suspected_status))
        if len(self._images) >= self._method.execution.chunk:
            self._score_images()

    def _enqueue_image(self, frame: TimedFrame, monitor: CameraMonitor) -> bool:
        """Check `frame` and queue its image for the method. Return False for a duplicate, which is not queued."""
        image = monitor.preprocessor.preprocess_frame(frame)
        gray = monitor.preprocessor.downsample_to_gray(image)
        should_reset = self._stream is None or frame.is_discontinuous
        missing_count = 0
        if self._detect_duplicate(gray) and not should_reset:
            self._duplicate_count += 1
            if self._duplicate_count <= MAX_DUPLICATE_COUNT:
                return False
            should_reset = self._duplicate_count == MAX_DUPLICATE_COUNT + 1
        else:
            missing_count, has_timing_reset = self._check_timing(frame)
            should_reset |= has_timing_reset

        check = monitor.check_frame(image, gray, frame.seconds, should_reset)
        if check.should_reset:
            self._end_stream()
        elif missing_count and self._previous_image is not None:
            self._images += interpolate_images(self._previous_image, check.image, missing_count)
            self._pending_frames += [_PendingFrame(None, True, None) for _ in range(missing_count)]
        self._update_suspected_status(check.suspected_status, frame.seconds)
        self._stream = self._stream or self._method.start(maps="native")
        self._images.append(check.image)
        self._previous_image = check.image
        return True

    def _check_timing(self, frame: TimedFrame) -> tuple[int, bool]:
        """Return the number of missing frames before a distinct `frame`, and whether the stream must be reset."""
        duplicate_count, self._duplicate_count = self._duplicate_count, 0
        missing_count = self._rate_estimator.count_missing_frames(frame.seconds, duplicate_count)
        if missing_count and not duplicate_count:
            self.gap_count += 1
        has_long_gap = missing_count > 0 and not self._rate_estimator.can_interpolate(missing_count)
        if has_long_gap or frame.is_discontinuous:
            self._is_fragmented = self._previous_seconds - self._gap_seconds < MIN_CONTINUOUS_SECONDS
            self._gap_seconds = frame.seconds
        self._previous_seconds = frame.seconds
        if interval := self._rate_estimator.detect_new_interval():
            self._adapt_to_frame_rate(self._stride / interval, f"from {format_timestamp(frame.seconds)} it has")
            return 0, True
        return missing_count, has_long_gap or duplicate_count > MAX_DUPLICATE_COUNT

    def _update_suspected_status(self, status: SuspectedStatus, seconds: float) -> None:
        is_fragmented = self._is_fragmented and seconds < self._gap_seconds + MIN_CONTINUOUS_SECONDS
        if status in (HealthStatus.HEALTHY, None) and (self._has_unsupported_rate or is_fragmented):
            status = HealthStatus.UNMONITORED
        if self._suspected_status is HealthStatus.HEALTHY and status is not HealthStatus.HEALTHY:
            # The scores that the method still withholds will depend on the suspect image.
            self._score_images()
            for pending_frame in self._pending_frames:
                if pending_frame.suspected_status is HealthStatus.HEALTHY:
                    pending_frame.suspected_status = None
        self._suspected_status = status

    def _score_images(self) -> None:
        images, self._images = self._images, []
        self._assign_scores(self._stream.push(np.stack(images)) if self._stream and images else Scores.concatenate([]))

    def _end_stream(self) -> None:
        self._score_images()
        if self._stream:
            self._assign_scores(self._stream.finish())
        self._stream = None

    def _assign_scores(self, scores: Scores) -> None:
        """Match `scores` to the oldest pending frames, and pass their results to the debouncer."""
        score_count = len(scores.frames)
        score_index = 0
        while self._pending_frames and (score_index < score_count or not self._pending_frames[0].is_method_input):
            pending_frame = self._pending_frames.popleft()
            if (result := pending_frame.result) is not None:
                if pending_frame.is_method_input:
                    result = self._attach_score(result, scores, score_index)
                else:
                    assert self._previous_result is not None
                    result = replace(
                        self._previous_result,
                        frame=result.frame,
                        seconds=result.seconds,
                        source_frame=result.source_frame,
                    )
                self._previous_result = result
                self._add_final_results(self._debouncer.push(result, pending_frame.suspected_status, result.seconds))
            if pending_frame.is_method_input:
                score_index += 1

    def _attach_score(self, result: FrameResult, scores: Scores, index: int) -> FrameResult:
        assert self._monitor is not None
        score = float(scores.frames.numpy()[index])
        if not math.isfinite(score):
            raise InputError(f"the model gave no finite score for frame {result.frame}")
        width, height = self._monitor.preprocessor.size
        box_scale = np.array([width, height, width, height, 1], np.float32)
        return replace(
            result,
            score=score,
            reason=scores.reasons[index] if scores.reasons else "",
            anomaly_map=None if scores.maps is None else scores.maps.numpy()[index],
            regions=scores.regions[index] / box_scale if scores.regions else None,
        )

    def _add_final_results(self, results: list[tuple[FrameResult, HealthStatus]]) -> None:
        for result, status in results:
            if status is not HealthStatus.HEALTHY:
                result = replace(result, status=status)
            elif result.has_unsupported_rate:  # too briefly to be confirmed
                result = replace(result, has_unsupported_rate=False)
            self._ready_results.append(result)

    def _pop_results(self) -> list[FrameResult]:
        results, self._ready_results = self._ready_results, []
        return results
