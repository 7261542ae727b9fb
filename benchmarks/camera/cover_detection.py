"""Classification of an image that has lost the scene's texture, as a covered camera or as night."""

import math
from collections import deque
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from vadbench.benchmarks.camera.preprocessing import FramePreprocessor
from vadbench.datamodules.types import Frame

MAX_DARK_LEVEL = 40
MAX_BLACK_LEVEL = 1
MIN_SENSOR_NOISE_LEVEL = 0.2  # the mean absolute difference of consecutive half-size images
SAMPLE_INTERVAL_SECONDS = 0.55
SAMPLE_HISTORY_LENGTH = 6
ABRUPT_MEDIAN_DROP_LEVEL = 11  # in one sample interval
ABRUPT_DROP_LEVEL, ABRUPT_DROP_RATIO = 25, 0.15  # gray levels in one sample interval, and the fraction of the image
MAX_COVER_MOVEMENT_SECONDS = 20
UNCOVERED_PERCENTILE = 80  # of the gray levels; it lies in the visible part while a dark cover advances


class _Samples(NamedTuple):
    seconds: float
    levels: NDArray[np.uint8]


class CoverDetector:
    """Distinguishes a cover from night, for the half-size gray images of one video, without exposure correction.

    A bright image without texture is a cover. A dark one is night, unless it became dark abruptly, a dark area
    advanced across a bright image, or the video starts with a blank image that has no trace of sensor noise.
    """

    def __init__(self, preprocessor: FramePreprocessor) -> None:
        self._preprocessor = preprocessor
        self._history: deque[_Samples] = deque(maxlen=SAMPLE_HISTORY_LENGTH)
        self._has_cover_onset = False  # of the current loss of texture
        self._has_seen_signal = False  # the scene, or sensor noise
        self._full_texture_seconds = -math.inf  # the latest time at which the whole scene had its texture

    def add_frame(self, gray: Frame, seconds: float) -> None:
        """Record the brightness of the next image."""
        if not self._history or seconds >= self._history[-1].seconds + SAMPLE_INTERVAL_SECONDS:
            self._history.append(_Samples(seconds, gray.take(self._preprocessor.sample_indices)))

    def record_texture(self, seconds: float, has_full_texture: bool) -> None:
        """Record that the image at `seconds` has texture in most of its area, or in all of it."""
        self._has_cover_onset = False
        self._has_seen_signal = True
        if has_full_texture:
            self._full_texture_seconds = seconds

    def is_covered(self, gray: Frame, previous_gray: Frame | None, seconds: float, is_scene_recognized: bool) -> bool:
        """Classify an image that is mostly without texture. The rest shows the scene if `is_scene_recognized`."""
        levels = gray.take(self._preprocessor.sample_indices)
        is_cover_advancing = (
            is_scene_recognized
            and seconds <= self._full_texture_seconds + MAX_COVER_MOVEMENT_SECONDS
            and bool(np.percentile(levels, UNCOVERED_PERCENTILE) > MAX_DARK_LEVEL)
        )
        self._has_cover_onset = self._has_cover_onset or is_cover_advancing or self._has_darkened_abruptly(levels)
        if self._has_cover_onset or np.median(levels) > MAX_DARK_LEVEL:
            return True
        self._has_seen_signal = self._has_seen_signal or is_scene_recognized or self._has_noise(gray, previous_gray)
        return not self._has_seen_signal

    def _has_darkened_abruptly(self, current_levels: NDArray[np.uint8]) -> bool:
        for earlier_levels, later_levels in pairwise([*(samples.levels for samples in self._history), current_levels]):
            drops = np.subtract(earlier_levels, later_levels, dtype=np.int16)
            if np.median(drops) >= ABRUPT_MEDIAN_DROP_LEVEL or np.mean(drops > ABRUPT_DROP_LEVEL) >= ABRUPT_DROP_RATIO:
                return True
        return False

    def _has_noise(self, gray: Frame, previous_gray: Frame | None) -> bool:
        """A codec can remove temporal noise, but it leaves a faint pattern, which a generated blank image lacks."""
        if previous_gray is not None and cv2.absdiff(gray, previous_gray).mean() >= MIN_SENSOR_NOISE_LEVEL:
            return True
        levels = gray[self._preprocessor.visible_mask]
        return bool(np.median(levels) > MAX_BLACK_LEVEL and 0 < np.ptp(levels) <= MAX_DARK_LEVEL)
