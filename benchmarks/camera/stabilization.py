"""Compensation of camera shake and flicker."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from vadbench.benchmarks.camera.preprocessing import FramePreprocessor, apply_lookup_table
from vadbench.datamodules.types import Frame

REFERENCE_LIFETIME_SECONDS = 2
TONE_QUANTILES = np.linspace(0.02, 0.98, 9)
CLIPPED_LOW_LEVEL, CLIPPED_HIGH_LEVEL = 2, 253
MAX_CLIPPED_RATIO = 0.25  # of the image
GAIN_FIELD_SIZE = 48, 36
GAIN_FIELD_KERNEL_SIZE = 11
GAIN_FIELD_LEVELS_PER_LOG_UNIT = 200
MAX_CORNER_COUNT, MIN_CORNER_COUNT = 120, 8
INLIER_THRESHOLD_PIXELS = 0.5
MIN_INLIER_RATIO = 0.4
MIN_CORRECTED_SHIFT_PIXELS = 0.15  # resampling blurs, so a smaller shift is not corrected


class ImageStabilizer:
    """Maps images to the pose and the illumination of a reference image, which it renews from its own output."""

    def __init__(self, preprocessor: FramePreprocessor, reference_image: Frame, seconds: float) -> None:
        self._preprocessor = preprocessor
        self._previous_output = reference_image
        self._set_reference(reference_image, seconds)

    def stabilize_image(self, image: Frame, seconds: float) -> Frame | None:
        """Return the compensated `image`, or None if too much of it is clipped to recover the scene."""
        gray = _convert_to_gray(image)
        is_lost = _find_clipped_pixels(gray) & ~self._is_reference_clipped
        if is_lost.mean() > MAX_CLIPPED_RATIO:
            return None
        output = apply_lookup_table(self._match_tones(gray), image)
        # The previous output fills in clipped pixels and, below, the border that a shift uncovers.
        output = np.where(is_lost[..., None], self._previous_output, output)
        transform = self._estimate_transform(_convert_to_gray(output))
        if transform is not None:
            aligned = cv2.warpAffine(
                output,
                transform,
                self._preprocessor.size,
                self._previous_output.copy(),
                cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
                cv2.BORDER_TRANSPARENT,
            )
            output = np.atleast_3d(np.asarray(aligned, np.uint8))
        gains = self._estimate_gain_field(_convert_to_gray(output))
        output = np.atleast_3d(np.asarray(cv2.convertScaleAbs(output * gains[..., None]), np.uint8))
        output = self._previous_output = self._preprocessor.apply_ignore_mask(output)
        if seconds >= self._reference_seconds + REFERENCE_LIFETIME_SECONDS:
            self._set_reference(output, seconds)
        return output

    def _set_reference(self, image: Frame, seconds: float) -> None:
        self._reference_seconds = seconds
        self._reference_gray = _convert_to_gray(image)
        self._is_reference_clipped = _find_clipped_pixels(self._reference_gray)
        self._reference_levels = self._compute_quantiles(self._reference_gray)
        self._reference_log_levels = _compute_log_levels(self._reference_gray)
        mask = cv2.resize(self._preprocessor.visible_mask.view(np.uint8), self._preprocessor.size)
        min_distance = max(self._preprocessor.size) / 25
        self._corners = cv2.goodFeaturesToTrack(self._reference_gray, MAX_CORNER_COUNT, 0.005, min_distance, mask=mask)

    def _compute_quantiles(self, gray: NDArray[np.uint8]) -> NDArray[np.float64]:
        ignore_mask = self._preprocessor.ignore_mask
        mask = None if ignore_mask is None else (~ignore_mask).view(np.uint8)
        cumulative_counts = cv2.calcHist([gray], [0], mask, [256], [0, 256]).ravel().cumsum()
        return np.asarray(np.interp(TONE_QUANTILES * cumulative_counts[-1], cumulative_counts, np.arange(256) + 0.5))

    def _match_tones(self, gray: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Return the lookup table that gives `gray` the quantiles of the reference."""
        levels, reference_levels = self._compute_quantiles(gray), self._reference_levels
        gain = (np.ptp(reference_levels) + 1) / (np.ptp(levels) + 1)
        source_levels = np.arange(256)
        extrapolation = gain * (source_levels - source_levels.clip(levels[0], levels[-1]))
        table = np.interp(source_levels, levels, reference_levels) + extrapolation
        return np.asarray(table.round().clip(0, 255), np.uint8)

    def _estimate_transform(self, gray: NDArray[np.uint8]) -> NDArray[Any] | None:
        """Return the 2x3 similarity from the reference to `gray`, or None if it is negligible or has no consensus."""
        if self._corners is None or len(self._corners) < MIN_CORNER_COUNT:
            return None
        positions, _, _ = cv2.calcOpticalFlowPyrLK(
            self._reference_gray, gray, self._corners, self._corners.copy(), winSize=(13, 13), maxLevel=3
        )
        transform, inliers = cv2.estimateAffinePartial2D(
            self._corners, positions, ransacReprojThreshold=INLIER_THRESHOLD_PIXELS
        )
        if transform is None or inliers.mean() < MIN_INLIER_RATIO:
            return None
        max_shift = np.abs(cv2.transform(self._corners, transform) - self._corners).max()
        return transform if max_shift >= MIN_CORRECTED_SHIFT_PIXELS else None

    def _estimate_gain_field(self, gray: NDArray[np.uint8]) -> NDArray[Any]:
        """Return the gain, [height, width], that undoes uneven lighting. A median filter excludes moving objects."""
        log_gains = self._reference_log_levels - _compute_log_levels(gray)
        # OpenCV's median filter needs uint8 for a large kernel.
        quantized = (log_gains * GAIN_FIELD_LEVELS_PER_LOG_UNIT + 128).round().clip(0, 255).astype(np.uint8)
        filtered = cv2.medianBlur(quantized, GAIN_FIELD_KERNEL_SIZE).astype(np.float32)
        return cv2.resize(np.exp((filtered - 128) / GAIN_FIELD_LEVELS_PER_LOG_UNIT), self._preprocessor.size)


def _convert_to_gray(image: Frame) -> NDArray[np.uint8]:
    """Return [height, width]."""
    return image[..., 0] if image.shape[2] == 1 else np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), np.uint8)


def _find_clipped_pixels(gray: NDArray[np.uint8]) -> NDArray[np.bool_]:
    return (gray <= CLIPPED_LOW_LEVEL) | (gray >= CLIPPED_HIGH_LEVEL)


def _compute_log_levels(gray: NDArray[np.uint8]) -> NDArray[Any]:
    return np.asarray(np.log1p(cv2.resize(gray.astype(np.float32), GAIN_FIELD_SIZE, interpolation=cv2.INTER_AREA)))
