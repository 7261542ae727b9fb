"""The result of scoring one video: its events, its camera-health intervals and its score curve."""

from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from vadbench.benchmarks.camera.health import HealthStatus
from vadbench.benchmarks.camera.monitoring import format_timestamp
from vadbench.benchmarks.camera.scorer import Box

EVENT_COLUMNS = ("video", "start_s", "end_s", "start_frame", "end_frame", "peak")
HEALTH_COLUMNS = ("video", "start_s", "end_s", "status")


@dataclass
class TimeRange:
    """Seconds from the first frame of a video."""

    start_seconds: float
    end_seconds: float

    @property
    def duration_seconds(self) -> float:
        return self.end_seconds - self.start_seconds

    def format_times(self) -> str:
        return f"{format_timestamp(self.start_seconds)} to {format_timestamp(self.end_seconds)}"


@dataclass
class Event(TimeRange):
    """An anomaly event. Both ends are inclusive. `box`, `reason` and `thumbnail` describe its key frame."""

    start_frame: int
    end_frame: int
    peak_score: float
    key_frame_seconds: float
    box: Box | None
    reason: str
    thumbnail: str = ""  # a data URI

    def format_details(self) -> str:
        details = f"peak {self.peak_score:.3g}"
        if self.box:
            left, top, right, bottom = self.box
            details += f" at x {left}-{right}, y {top}-{bottom}"
        return f"{details}: {self.reason}" if self.reason else details

    def to_row(self, video_name: str) -> list[object]:
        """Return the values of `EVENT_COLUMNS`."""
        times = f"{self.start_seconds:.3f}", f"{self.end_seconds:.3f}"
        return [video_name, *times, self.start_frame, self.end_frame, str(np.float32(self.peak_score))]


@dataclass
class HealthInterval(TimeRange):
    """A time range in one status other than `HEALTHY`. It ends where the next status starts."""

    status: HealthStatus
    thumbnail: str = ""  # a data URI of its first frame

    def to_row(self, video_name: str) -> list[object]:
        """Return the values of `HEALTH_COLUMNS`."""
        return [video_name, f"{self.start_seconds:.3f}", f"{self.end_seconds:.3f}", self.status.value]


@dataclass
class FrameRun:
    """Frames with consecutive indices and one status."""

    first_index: int
    frame_count: int
    status: HealthStatus


@dataclass
class VideoResult:
    """Everything that is kept of a scored video. Only `scores` and `timestamps` grow with each frame.

    Attributes:
        duration_seconds: The end of the last frame or health interval.
        frame_runs: The indices and statuses of all frames, run-length encoded.
        curve: (score, seconds) of the highest healthy frame in each bin of a bounded number of bins.
        events: In time order. While a video is being scored, the last one may still be open.
        health_intervals: Likewise.
        has_unsupported_rate: Whether any frames came at a rate that the method cannot adapt to.
        overlay_path: Relative to the output directory.
        scores: One for each frame, if they were requested.
        timestamps: Likewise, in seconds.
    """

    name: str
    fps: float = 0.0
    frame_count: int = 0
    duration_seconds: float = 0.0
    frame_runs: list[FrameRun] = field(default_factory=list)
    curve: list[tuple[float, float]] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    health_intervals: list[HealthInterval] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    error_messages: list[str] = field(default_factory=list)
    has_unsupported_rate: bool = False
    overlay_path: str | None = None
    scores: "array[float]" = field(default_factory=lambda: array("d"))
    timestamps: "array[float]" = field(default_factory=lambda: array("d"))

    @property
    def has_monitoring_failure(self) -> bool:
        """Whether the camera failed or the frame rate was unsupported. Gaps and disturbances are no failure."""
        return self.has_unsupported_rate or any(interval.status.is_failure for interval in self.health_intervals)

    @property
    def healthy_seconds(self) -> float:
        return max(self.duration_seconds - sum(interval.duration_seconds for interval in self.health_intervals), 0.0)

    def get_frame_indices(self) -> NDArray[np.int64]:
        """Return each frame's index in the source, [frame_count]. Lost and skipped frames leave gaps."""
        ranges = [np.arange(run.first_index, run.first_index + run.frame_count) for run in self.frame_runs]
        return np.concatenate([np.empty(0, np.int64), *ranges])

    def get_healthy_mask(self) -> NDArray[np.bool_]:
        """Return whether each frame is healthy, [frame_count]."""
        is_healthy = np.array([run.status is HealthStatus.HEALTHY for run in self.frame_runs], bool)
        return np.repeat(is_healthy, [run.frame_count for run in self.frame_runs])


def format_health_totals(results: Iterable[VideoResult]) -> str:
    """Return the total time in each status, such as "frozen for 6.0 s, unmonitored for 0.4 s", or "" for none."""
    seconds_by_status: dict[HealthStatus, float] = defaultdict(float)
    for result in results:
        for interval in result.health_intervals:
            seconds_by_status[interval.status] += interval.duration_seconds
    return ", ".join(f"{status} for {seconds:,.1f} s" for status, seconds in seconds_by_status.items())
