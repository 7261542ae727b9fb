"""Frame rates and frame times from timestamps that may be irregular, stuck or reset."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

DEFAULT_FPS = 25.0
MAX_FPS = 1000
MPEG_CLOCK_PERIOD_SECONDS = 2**33 / 90_000
MAX_REORDER_SECONDS = 0.5  # a timestamp that runs backwards by more than this is a clock reset
MAX_BURST_STEP_SECONDS = 1 / 65  # frames closer than this may have arrived together
MIN_BURST_COUNT = 3
MAX_LEAD_SECONDS = 2.0  # a larger lead over a clock that runs again is permanent
CORRECTION_RATIO = 0.05  # of the frame interval, by which frame times converge to the timestamps in each frame
STATED_FPS_TOLERANCE = 0.05


@dataclass(frozen=True)
class FrameTiming:
    """The nominal frame rate, and by how much a timestamp may deviate from the capture time (0 if it is exact)."""

    fps: float
    jitter_seconds: float = 0.0


class TimestampNormalizer:
    """Converts timestamps to strictly increasing frame times.

    Regular timestamps, gaps and rate changes are preserved. A timestamp that is missing, stuck, part of a burst or
    reset advances the time by one frame interval. The resulting lead over the timestamps is subtracted from the next
    long step, so the pause between two bursts is not a gap.

    Args:
        fps: The nominal frame rate.
        start_seconds: The time of the first frame.
        jitter_seconds: Deviations from the nominal rate up to this size are smoothed.
        clock_period_seconds: The period after which the clock wraps, or None. FFmpeg reports a reset of such a clock
            as a step forward by almost one period.
    """

    def __init__(
        self,
        fps: float,
        start_seconds: float = 0.0,
        jitter_seconds: float = 0.0,
        clock_period_seconds: float | None = MPEG_CLOCK_PERIOD_SECONDS,
    ) -> None:
        self._interval_seconds = 1 / fps
        self._start_seconds = start_seconds
        self._jitter_seconds = jitter_seconds
        self._clock_period_seconds = clock_period_seconds
        self._seconds: float | None = None
        self._previous_timestamp: float | None = None
        self._lead_seconds = 0.0

    def normalize(self, timestamp: float | None, dropped_frame_count: int = 0) -> float:
        """Return the time in seconds of the next frame, which follows `dropped_frame_count` missing frames."""
        if timestamp is not None and self._clock_period_seconds is not None:
            timestamp %= self._clock_period_seconds
        previous_timestamp, self._previous_timestamp = self._previous_timestamp, timestamp
        dropped_seconds = dropped_frame_count * self._interval_seconds
        if self._seconds is None:
            self._seconds = self._start_seconds + dropped_seconds
        elif timestamp is None or previous_timestamp is None or timestamp < previous_timestamp - MAX_REORDER_SECONDS:
            self._seconds += self._interval_seconds + dropped_seconds
            self._lead_seconds = 0.0
        else:
            step_seconds = timestamp - previous_timestamp
            elapsed_seconds = self._compute_elapsed_seconds(step_seconds)
            self._seconds += elapsed_seconds
            self._lead_seconds += elapsed_seconds - step_seconds
        return self._seconds

    def _compute_elapsed_seconds(self, step_seconds: float) -> float:
        interval = self._interval_seconds
        if step_seconds < min(MAX_BURST_STEP_SECONDS, interval / 4):
            return interval
        if self._lead_seconds > MAX_LEAD_SECONDS + self._jitter_seconds and step_seconds < self._lead_seconds / 2:
            self._lead_seconds = 0.0
        remaining_seconds = step_seconds - self._lead_seconds
        if remaining_seconds > interval + self._jitter_seconds:
            return remaining_seconds
        if self._jitter_seconds and self._lead_seconds < self._jitter_seconds:
            return interval * (1 + CORRECTION_RATIO * (remaining_seconds - interval) / self._jitter_seconds)
        return max(remaining_seconds, (1 - CORRECTION_RATIO) * min(step_seconds, interval))


def get_stated_fps(stream: Any) -> float:
    """Return the frame rate in the header of a PyAV stream, or `DEFAULT_FPS`."""
    return float(stream.average_rate or stream.guessed_rate or DEFAULT_FPS)


def estimate_frame_timing(timestamps: NDArray[np.float64], stated_fps: float) -> FrameTiming | None:
    """Return the timing of a video from its first `timestamps` in seconds, or None if its clock does not run.

    The nominal rate is the typical one, which is higher than the mean rate if frames were dropped.
    """
    steps = np.diff(timestamps)
    steps = steps[steps >= 0]
    if len(steps) < 2:
        return FrameTiming(stated_fps) if stated_fps <= MAX_FPS else None
    is_running = steps > 1.001 / MAX_FPS  # a muxer separates equal timestamps by one tick, which is up to 1 ms
    if not is_running.any():
        return None
    is_short = steps < min(MAX_BURST_STEP_SECONDS, np.percentile(steps[is_running], 97, method="lower") / 4)
    if _has_bursts(is_short) or _has_jitter(steps[is_running]):
        return _estimate_arrival_timing(steps, is_short)
    median_step = float(np.median(steps[is_running]))
    if abs(stated_fps * median_step - 1) < STATED_FPS_TOLERANCE:
        return FrameTiming(stated_fps)
    return FrameTiming(round(1 / median_step, 9))


def _has_bursts(is_short: NDArray[np.bool_]) -> bool:
    """Return True if long steps alternate with runs of short ones. A stuck clock gives one run instead."""
    burst_count = np.count_nonzero(~is_short[:-1] & is_short[1:])
    return bool(burst_count >= max(MIN_BURST_COUNT, 0.3 * np.count_nonzero(~is_short)))


def _has_jitter(steps: NDArray[np.float64]) -> bool:
    """Return True if consecutive steps often differ and are not multiples of one interval, as dropped frames give."""
    if len(steps) < 16 or np.mean(np.abs(np.diff(steps)) > 0.4 * np.median(steps)) < 0.3:
        return False
    base_step = np.percentile(steps, 10)
    multiples = steps / base_step
    is_multiple = np.abs(multiples - multiples.round()) < 0.1
    return bool(base_step < MAX_BURST_STEP_SECONDS or is_multiple.mean() < 0.9)


def _estimate_arrival_timing(steps: NDArray[np.float64], is_short: NDArray[np.bool_]) -> FrameTiming:
    """Average the steps over whole bursts, without the gaps."""
    is_gap = steps > 5 * np.median(steps[~is_short])
    steps, is_short = steps[~is_gap], is_short[~is_gap]
    long_indices = np.flatnonzero(~is_short)
    if len(long_indices) > 1:
        steps = steps[long_indices[0] + 1 : long_indices[-1] + 1]
    interval = float(steps.mean())
    jitter_seconds = 1.5 * float(np.ptp(np.cumsum(steps - interval)))
    return FrameTiming(round(1 / interval, 3), max(jitter_seconds, interval))
