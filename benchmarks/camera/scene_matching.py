"""Comparison of an image with the fitted scene, by the correlation of gradients within tiles.

Normalized correlation does not depend on gain or offset, so it holds at dusk and in infrared. Tiles let the
unoccluded part of a crowded scene identify it.
"""

from collections import deque
from enum import Enum, auto
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from vadbench.benchmarks.camera.preprocessing import FramePreprocessor, compute_gradients
from vadbench.datamodules.types import Frame

ANALYSIS_SIZE = 96, 72  # width, height
GRID_SIZE = 8, 6  # tile columns, tile rows
MIN_TILE_GRADIENT = 0.8  # root mean square in gray levels per pixel; a tile below it has no texture
MIN_TEXTURED_TILE_COUNT = 8
TILE_CORRELATION_THRESHOLD = 0.65
MIN_MATCHED_TILE_RATIO = 0.2
MIN_MEAN_CORRELATION = 0.25  # identifies a scene whose single tiles are too noisy to match
FLAT_GRADIENT_RATIO = 0.3  # of a tile's expected gradient
MAX_FLAT_TILE_RATIO = 0.55
MAX_SHIFT_RATIO = 0.04  # of the image side
MIN_ALIGNMENT_GAIN = 0.15  # in mean correlation, from undoing a shift
STATIC_LAG_SECONDS = 0.8
MIN_STATIC_CORRELATION = 0.6
ADAPTATION_TIME_CONSTANT_SECONDS = 30


class SceneMatch(Enum):
    SAME = auto()
    SHIFTING = auto()  # the scene is within `MAX_SHIFT_RATIO` of its position, but the camera is moving
    PARTLY_FLAT = auto()  # the scene is recognized, but most of it has lost its texture
    FLAT = auto()  # the image has no texture
    DIFFERENT = auto()  # static texture that is not the scene's, or not at its position
    OCCLUDED = auto()  # moving texture, such as a crowd, hides the scene


class _Features(NamedTuple):
    image: NDArray[np.float32]  # at `ANALYSIS_SIZE`
    gradient_x: NDArray[np.float32]
    gradient_y: NDArray[np.float32]
    tile_gradients: NDArray[np.float32]  # root mean square, [tile rows, tile columns]


class SceneMatcher:
    """Classifies the half-size gray images of one video. A background without texture matches every image."""

    def __init__(self, preprocessor: FramePreprocessor) -> None:
        self.flat_ratio = 0.0  # the fraction of the scene's tiles that the last image shows without texture
        self._weights = (_resize_for_analysis(preprocessor.visible_mask) > 0.99).astype(np.float32)
        self._background = self._extract_features(_resize_for_analysis(preprocessor.background_gray))
        self._running_mean = self._background.image  # follows gradual changes, such as shadows and street lighting
        self._history: deque[tuple[float, _Features]] = deque(maxlen=32)

    def classify_frame(self, gray: Frame, seconds: float) -> SceneMatch:
        """Classify the next image of the video, using the earlier ones."""
        features = self._extract_features(_resize_for_analysis(gray))
        elapsed_seconds = seconds - self._history[-1][0] if self._history else 0.0
        self._history.append((seconds, features))
        while len(self._history) > 1 and self._history[1][0] <= seconds - STATIC_LAG_SECONDS:
            self._history.popleft()

        match = self._compare(features, self._background)
        if match is SceneMatch.OCCLUDED:
            running_mean = self._extract_features(self._running_mean)
            if _has_texture(running_mean) and self._compare(features, running_mean) is SceneMatch.SAME:
                match = SceneMatch.SAME
            elif self._is_static(features, self._history[0][1]):
                match = SceneMatch.DIFFERENT
        if match in (SceneMatch.SAME, SceneMatch.PARTLY_FLAT):
            weight = min(max(elapsed_seconds, 0) / ADAPTATION_TIME_CONSTANT_SECONDS, 1)
            self._running_mean = self._running_mean + np.float32(weight) * (features.image - self._running_mean)
        if match is SceneMatch.SAME and self._is_shifted(features, self._history[0][1]):
            return SceneMatch.SHIFTING
        return match

    def _compare(self, features: _Features, reference: _Features) -> SceneMatch:
        """Return `OCCLUDED` for any unrecognized texture, since one image cannot show whether it is static."""
        if not _has_texture(reference):
            return SceneMatch.SAME
        is_textured = reference.tile_gradients >= MIN_TILE_GRADIENT
        correlations = _correlate_tiles(features, reference)
        gains = features.tile_gradients[is_textured] / reference.tile_gradients[is_textured]

        if correlations.mean() <= 1 - MIN_ALIGNMENT_GAIN:
            shift = _estimate_shift(features, reference)
            aligned_correlations = _correlate_tiles(self._undo_shift(features, shift), reference)
            if (
                aligned_correlations.mean()
                >= max(float(correlations.mean()), MIN_MEAN_CORRELATION) + MIN_ALIGNMENT_GAIN
            ):
                if np.abs(shift / ANALYSIS_SIZE).max() > MAX_SHIFT_RATIO:
                    return SceneMatch.DIFFERENT
                correlations = aligned_correlations

        # Absolute values, because infrared inverts the contrast of some surfaces.
        is_matched = np.abs(correlations) >= TILE_CORRELATION_THRESHOLD
        if is_matched.mean() < MIN_MATCHED_TILE_RATIO and correlations.mean() < MIN_MEAN_CORRELATION:
            return SceneMatch.FLAT if np.median(gains) < FLAT_GRADIENT_RATIO else SceneMatch.OCCLUDED
        scene_gain = min(float(np.median(gains[is_matched] if is_matched.any() else gains)), 1)
        has_no_texture = features.tile_gradients[is_textured] < MIN_TILE_GRADIENT * scene_gain
        max_flat_gains = scene_gain * np.where(has_no_texture, 2 * FLAT_GRADIENT_RATIO, FLAT_GRADIENT_RATIO)
        is_flat = (gains < max_flat_gains) & ~is_matched
        self.flat_ratio = float(is_flat.mean())
        return SceneMatch.PARTLY_FLAT if self.flat_ratio >= MAX_FLAT_TILE_RATIO else SceneMatch.SAME

    def _is_static(self, features: _Features, earlier: _Features) -> bool:
        """Return True if the images are equal up to a translation, as those of a fixed or panning camera are."""
        if not _has_texture(earlier):
            return False
        aligned = self._undo_shift(features, _estimate_shift(features, earlier))
        return any(
            np.median(_correlate_tiles(candidate, earlier)) >= MIN_STATIC_CORRELATION
            for candidate in (features, aligned)
        )

    def _is_shifted(self, features: _Features, earlier: _Features) -> bool:
        if not _has_texture(earlier):
            return False
        correlation = np.median(_correlate_tiles(features, earlier))
        if correlation > 1 - MIN_ALIGNMENT_GAIN:
            return False
        aligned = self._undo_shift(features, _estimate_shift(features, earlier))
        return bool(np.median(_correlate_tiles(aligned, earlier)) >= correlation + MIN_ALIGNMENT_GAIN)

    def _undo_shift(self, features: _Features, shift: NDArray[np.float64]) -> _Features:
        transform = np.column_stack([np.eye(2), -shift])
        image = cv2.warpAffine(features.image, transform, ANALYSIS_SIZE, borderMode=cv2.BORDER_REPLICATE)
        return self._extract_features(np.asarray(image, np.float32))

    def _extract_features(self, image: NDArray[np.float32]) -> _Features:
        gradient_x, gradient_y = compute_gradients(cv2.GaussianBlur(image, (5, 5), 0.8))
        gradient_x *= self._weights
        gradient_y *= self._weights
        return _Features(image, gradient_x, gradient_y, np.sqrt(_average_tiles(gradient_x**2 + gradient_y**2)))


def _resize_for_analysis(image: NDArray[Any]) -> NDArray[np.float32]:
    return np.asarray(cv2.resize(image.astype(np.float32), ANALYSIS_SIZE, interpolation=cv2.INTER_AREA), np.float32)


def _average_tiles(values: NDArray[Any]) -> NDArray[np.float32]:
    return np.asarray(cv2.resize(values, GRID_SIZE, interpolation=cv2.INTER_AREA), np.float32)


def _has_texture(features: _Features) -> bool:
    return bool(np.count_nonzero(features.tile_gradients >= MIN_TILE_GRADIENT) >= MIN_TEXTURED_TILE_COUNT)


def _correlate_tiles(features: _Features, reference: _Features) -> NDArray[np.float32]:
    """Return the normalized gradient correlation, from -1 to 1, for each textured tile of `reference`."""
    products = _average_tiles(features.gradient_x * reference.gradient_x + features.gradient_y * reference.gradient_y)
    correlations = products / (features.tile_gradients * reference.tile_gradients + 1e-3)
    return np.asarray(correlations[reference.tile_gradients >= MIN_TILE_GRADIENT], np.float32)


def _estimate_shift(features: _Features, reference: _Features) -> NDArray[np.float64]:
    """Return the x and y translation of `features` from `reference`, in pixels at `ANALYSIS_SIZE`."""
    # Gradient magnitudes have no step at the image border, which would bias the estimate towards zero.
    magnitudes = [np.sqrt(cv2.magnitude(source.gradient_x, source.gradient_y)) for source in (reference, features)]
    shift, _ = cv2.phaseCorrelate(*magnitudes)
    return np.nan_to_num(shift).clip(np.negative(ANALYSIS_SIZE), ANALYSIS_SIZE)
