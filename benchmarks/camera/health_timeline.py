"""Camera-health intervals, from the statuses of frames and from the time between frames."""

from collections.abc import Callable

from vadbench.benchmarks.camera.health import HealthStatus
from vadbench.benchmarks.camera.results import HealthInterval
from vadbench.benchmarks.camera.scorer import FrameResult

# A pause between consecutive frames is a gap if it exceeds both of these.
MIN_GAP_SECONDS = 1.0
MIN_GAP_INTERVAL_COUNT = 3
# Missing frame indices are a gap from this count. The scorer interpolates across fewer.
MIN_GAP_FRAME_COUNT = 4

IntervalCallback = Callable[[HealthInterval, bool], None]  # the interval, and whether it has ended


class HealthTimeline:
    """Appends the intervals of one video to `intervals`, each as soon as it starts.

    Args:
        intervals: The list to append to. Its last interval is extended in place while it is open.
        fps: The nominal frame rate, which gives the duration of a frame.
        on_change: Called when an interval starts and when it ends.
    """

    def __init__(self, intervals: list[HealthInterval], fps: float, on_change: IntervalCallback) -> None:
        self.open_interval: HealthInterval | None = None
        self._intervals = intervals
        self._on_change = on_change
        self._frame_seconds = 1 / fps
        self._min_gap_seconds = max(MIN_GAP_SECONDS, MIN_GAP_INTERVAL_COUNT / fps)
        self._next_frame_index = 0
        self._last_frame_end_seconds = 0.0

    def add_frame(self, frame_result: FrameResult) -> None:
        """Record the next frame, and any gap before it."""
        seconds = frame_result.seconds
        missing_seconds = seconds - self._last_frame_end_seconds
        missing_frame_count = frame_result.frame - self._next_frame_index
        has_gap = missing_frame_count >= MIN_GAP_FRAME_COUNT or missing_seconds > self._min_gap_seconds
        # A gap inside an interval, or at the end of an outage, belongs to that interval.
        interval = self.open_interval
        is_in_open_interval = interval is not None and interval.status in (HealthStatus.OFFLINE, frame_result.status)
        if has_gap and not is_in_open_interval:
            self._set_status(HealthStatus.UNMONITORED, min(self._last_frame_end_seconds, seconds), seconds)
        self._next_frame_index = frame_result.frame + 1
        self._last_frame_end_seconds = seconds + self._frame_seconds
        self._set_status(frame_result.status, seconds, self._last_frame_end_seconds)

    def add_outage(self, outage_seconds: float) -> None:
        """Record that no frame has arrived for `outage_seconds` since the last one."""
        start_seconds = self._last_frame_end_seconds
        self._set_status(HealthStatus.OFFLINE, start_seconds, start_seconds + outage_seconds)

    def finish(self) -> None:
        """End the open interval, if any."""
        interval = self.open_interval
        self.open_interval = None
        if interval:
            self._on_change(interval, True)

    def _set_status(self, status: HealthStatus, start_seconds: float, end_seconds: float) -> None:
        if interval := self.open_interval:
            if interval.status is status:
                interval.end_seconds = end_seconds
                return
            # A stream that stalls and then catches up has no gap in its timestamps. Its outage keeps its duration.
            if start_seconds > interval.start_seconds + self._frame_seconds / 2:
                interval.end_seconds = start_seconds
            self.finish()
        if status is not HealthStatus.HEALTHY:
            self.open_interval = HealthInterval(start_seconds, end_seconds, status)
            self._intervals.append(self.open_interval)
            self._on_change(self.open_interval, False)
