"""Detection of repeated frames and of a frozen image."""

import math
from collections import deque
from typing import NamedTuple

import cv2
import numpy as np

from vadbench.datamodules.types import Frame

MIN_MOTION_LEVEL = 12  # the largest pixel change between half-size images
DUPLICATE_CHANGE_RATIO = 0.3  # of the preceding motion level
MAX_CODEC_NOISE_LEVEL = 24

OVERLAY_BAND_RATIO = 0.15  # of the height, at the top and at the bottom, where cameras draw a clock
STATIC_PIXEL_RATIO = 0.02  # a frame is static if fewer of its pixels change at all
NOISY_PIXEL_RATIO = 0.5  # sensor noise changes more pixels than this in every frame
MIN_NOISE_SECONDS = 1.5
MAX_CODEC_SETTLING_SECONDS = 1
MOTION_HISTORY_FRAME_COUNT = 7
STOP_FRAME_COUNT = 3  # a codec spreads an abrupt stop over this many frames
MIN_SPREAD_STOP_LEVEL = 48  # weaker motion that fades over those frames is an object coming to rest
MAX_FROZEN_DRIFT_LEVEL = 32  # the largest pixel change that codec refreshes accumulate
MIN_MOVING_PIXEL_RATIO = 0.001
MIN_FOREGROUND_RATIO = 0.25  # of the pixels that moved last
NOISE_WINDOW_SECONDS = 1.5
MAX_REFRESHED_FRAME_RATIO = 0.6  # of the frames of a frozen image, that a codec may alter
MIN_STATIC_SECONDS, MIN_STATIC_FRAME_COUNT = 30, 300  # both exceed typical keyframe intervals
MIN_STATIC_CONTRAST = 10  # standard deviation; a darker image can be constant even across keyframes


class DuplicateFrameDetector:
    """Detects the copies of a frame with which a recorder replaces lost frames: motion stops within one frame."""

    def __init__(self) -> None:
        self._previous_gray: Frame | None = None
        self._motion_level = 0.0

    def __call__(self, gray: Frame) -> bool:
        """Return True if the half-size image `gray` repeats the last distinct one."""
        change = 0 if self._previous_gray is None else cv2.norm(self._previous_gray, gray, cv2.NORM_INF)
        if _is_abrupt_stop(self._motion_level, change):
            return True
        self._previous_gray = gray
        self._motion_level = change
        return False


class _Freeze(NamedTuple):
    start_seconds: float
    image: Frame


class FreezeDetector:
    """Distinguishes a frozen image from a still scene.

    A codec can encode a still scene as identical frames, so equality is not sufficient. A freeze needs one of:

    - moving objects that stop within one frame and remain visible;
    - sensor noise that was present in every frame and disappears;
    - no change for so long that a keyframe would have encoded new sensor noise.
    """

    def __init__(self, background_gray: Frame) -> None:
        band_height = int(OVERLAY_BAND_RATIO * len(background_gray))
        self._rows = slice(band_height, len(background_gray) - band_height)
        self._background = background_gray[self._rows]
        self._images: deque[Frame] = deque(maxlen=MOTION_HISTORY_FRAME_COUNT + 1)
        self._refreshes: deque[tuple[float, bool]] = deque(maxlen=256)  # each frame's time and whether it changed
        self._freeze: _Freeze | None = None
        self._motion_levels = deque([0.0], maxlen=STOP_FRAME_COUNT)
        self._noise_start_seconds = 0.0
        self._sustained_noise_seconds = -math.inf  # the latest time that ended `MIN_NOISE_SECONDS` of noise
        self._static_start_seconds = 0.0
        self._static_frame_count = 0

    def check_frame(self, gray: Frame, seconds: float, is_disturbed: bool) -> bool:
        """Return True if the image appears frozen. `is_disturbed` marks a global change, which is not motion."""
        image = gray[self._rows]
        if not self._images:
            self._images.append(image)
            self._static_start_seconds = self._noise_start_seconds = seconds
            return False
        difference = cv2.absdiff(image, self._images[-1])
        change = cv2.norm(difference, cv2.NORM_INF)
        changed_ratio = cv2.countNonZero(difference) / difference.size

        if self._freeze is not None:
            if self._has_freeze_ended(self._freeze, image, seconds, changed_ratio):
                self._freeze = None
        elif self._has_motion_stopped(change) or self._has_noise_stopped(seconds, changed_ratio):
            self._freeze = _Freeze(seconds, image)
            self._refreshes.clear()

        if is_disturbed:
            self._images.clear()
        self._update_noise_history(seconds, changed_ratio >= NOISY_PIXEL_RATIO and not is_disturbed)
        self._images.append(image)
        self._motion_levels.append(change)
        # Downsampling reduces the noise of a high-resolution camera to one gray level, but in many pixels.
        has_changed = change > 1 or changed_ratio >= STATIC_PIXEL_RATIO
        return self._update_static_duration(image, seconds, has_changed) or self._freeze is not None

    def _has_motion_stopped(self, change: float) -> bool:
        motion_level = max(self._motion_levels)
        if motion_level < MIN_SPREAD_STOP_LEVEL:
            motion_level = self._motion_levels[-1]
        if not _is_abrupt_stop(motion_level, change) or len(self._images) != self._images.maxlen:
            return False
        images = np.array(self._images, np.int16)
        motion_masks = np.abs(np.diff(images, axis=0)) >= MIN_MOTION_LEVEL
        moving_ratios = motion_masks.mean(axis=(1, 2, 3))
        earlier_ratios = moving_ratios[:-STOP_FRAME_COUNT]
        last_index = len(earlier_ratios) + moving_ratios[-STOP_FRAME_COUNT:].argmax()
        if earlier_ratios.min() < MIN_MOVING_PIXEL_RATIO or moving_ratios[last_index] < earlier_ratios.mean() / 2:
            return False  # a single change, or an object that slowed down or left the view
        residual = images[-1] - self._background
        is_foreground = np.abs(residual - np.median(residual)) >= 2 * MIN_MOTION_LEVEL
        return bool(is_foreground[motion_masks[last_index]].mean() >= MIN_FOREGROUND_RATIO)

    def _has_noise_stopped(self, seconds: float, changed_ratio: float) -> bool:
        return (
            changed_ratio < STATIC_PIXEL_RATIO and seconds <= self._sustained_noise_seconds + MAX_CODEC_SETTLING_SECONDS
        )

    def _update_noise_history(self, seconds: float, is_noisy: bool) -> None:
        if not is_noisy:
            self._noise_start_seconds = seconds
        elif seconds - self._noise_start_seconds >= MIN_NOISE_SECONDS:
            self._sustained_noise_seconds = seconds

    def _has_freeze_ended(self, freeze: _Freeze, image: Frame, seconds: float, changed_ratio: float) -> bool:
        if cv2.norm(image, freeze.image, cv2.NORM_INF) > MAX_FROZEN_DRIFT_LEVEL:
            return True
        self._refreshes.append((seconds, changed_ratio >= STATIC_PIXEL_RATIO))
        while self._refreshes[0][0] < seconds - NOISE_WINDOW_SECONDS:
            self._refreshes.popleft()
        refreshed_ratio = sum(is_refreshed for _, is_refreshed in self._refreshes) / len(self._refreshes)
        return seconds - freeze.start_seconds >= NOISE_WINDOW_SECONDS and refreshed_ratio > MAX_REFRESHED_FRAME_RATIO

    def _update_static_duration(self, image: Frame, seconds: float, has_changed: bool) -> bool:
        """Return True if the image has not changed for longer than a keyframe interval."""
        if has_changed:
            self._static_start_seconds = seconds
            self._static_frame_count = 0
        self._static_frame_count += 1
        return (
            seconds - self._static_start_seconds >= MIN_STATIC_SECONDS
            and self._static_frame_count > MIN_STATIC_FRAME_COUNT
            and bool(image.std() >= MIN_STATIC_CONTRAST)
        )


def _is_abrupt_stop(motion_level: float, change: float) -> bool:
    max_change = min(DUPLICATE_CHANGE_RATIO * motion_level, MAX_CODEC_NOISE_LEVEL)
    return motion_level >= MIN_MOTION_LEVEL and change <= max_change
