"""Frame timing: detection of gaps and rate changes, and interpolation of missing frames."""

import math
from collections import deque

import cv2
import numpy as np

from vadbench.datamodules.types import Frame
from vadbench.datamodules.video.frames import ArrayFrame
from vadbench.datamodules.video.reader import GAP_INTERVAL_RATIO

RATE_CHANGE_RATIO = 1.35
EXACT_WINDOW_FRAME_COUNT, ARRIVAL_WINDOW_FRAME_COUNT = 6, 40
MAX_INTERPOLATED_FRAME_COUNT = 3
MAX_INTERPOLATED_GAP_SECONDS = 0.45
MIN_FLOW_SIDE_PIXELS = 32


class FrameRateEstimator:
    """Tracks the timestamps of the distinct frames that a method receives.

    Args:
        interval_seconds: The expected time between those frames.
        has_exact_timestamps: False for arrival times, whose jitter hides single gaps.
    """

    def __init__(self, interval_seconds: float, has_exact_timestamps: bool) -> None:
        self._interval_seconds = interval_seconds
        self._has_exact_timestamps = has_exact_timestamps
        window_size = EXACT_WINDOW_FRAME_COUNT if has_exact_timestamps else ARRIVAL_WINDOW_FRAME_COUNT
        self._intervals: deque[float] = deque(maxlen=window_size)
        self._previous_seconds: float | None = None

    def count_missing_frames(self, seconds: float, duplicate_count: int) -> int:
        """Record a frame, and return the number of frames that are missing before it.

        An isolated duplicate is no gap: rate conversion inserts such frames without losing any.
        """
        previous_seconds, self._previous_seconds = self._previous_seconds, seconds
        if previous_seconds is None:
            return 0
        max_interval = GAP_INTERVAL_RATIO * self._interval_seconds
        previous_interval = self._intervals[-1] if self._intervals else math.inf
        interval = seconds - previous_seconds
        self._intervals.append(interval)
        is_padding = duplicate_count == 1 and previous_interval <= max_interval
        if not self._has_exact_timestamps or interval <= max_interval or is_padding:
            return 0
        return max(round(interval / self._interval_seconds) - 1, 1)

    def can_interpolate(self, missing_count: int) -> bool:
        gap_seconds = (missing_count + 1) * self._interval_seconds
        return missing_count <= MAX_INTERPOLATED_FRAME_COUNT and gap_seconds <= MAX_INTERPOLATED_GAP_SECONDS

    def detect_new_interval(self) -> float | None:
        """Return the new frame interval in seconds, if all recent intervals agree on one."""
        if len(self._intervals) != self._intervals.maxlen:
            return None
        intervals = list(self._intervals)
        if not self._has_exact_timestamps:
            intervals = np.reshape(intervals, (4, -1)).mean(axis=1).tolist()
        shortest, longest = min(intervals), max(intervals)
        is_slower = shortest > RATE_CHANGE_RATIO * self._interval_seconds
        is_faster = longest < self._interval_seconds / RATE_CHANGE_RATIO
        if (is_slower or is_faster) and 0 < longest < RATE_CHANGE_RATIO * shortest:
            return sum(intervals) / len(intervals)
        return None


def interpolate_images(first_image: Frame, last_image: Frame, image_count: int) -> list[Frame]:
    """Return `image_count` evenly spaced images between two images, by motion compensation along dense flow."""
    height, width = first_image.shape[:2]
    flow = np.zeros((height, width, 2), np.float32)
    if min(height, width) >= MIN_FLOW_SIDE_PIXELS:
        first_gray, last_gray = (
            ArrayFrame(image, 0).to_array((width, height), gray=True) for image in (first_image, last_image)
        )
        estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        estimator.setFinestScale(0)
        estimator.setVariationalRefinementIterations(0)
        flow = np.asarray(estimator.calc(first_gray, last_gray, None), np.float32)  # type: ignore[call-overload]
    positions = np.dstack(np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)))
    images = []
    for fraction in np.linspace(0, 1, image_count + 2)[1:-1].tolist():
        forward, backward = (
            cv2.remap(image, positions + offset * flow, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
            for image, offset in ((first_image, -fraction), (last_image, 1 - fraction))
        )
        images.append(
            np.atleast_3d(np.asarray(cv2.addWeighted(forward, 1 - fraction, backward, fraction, 0), np.uint8))
        )
    return images
