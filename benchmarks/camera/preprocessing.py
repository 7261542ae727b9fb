"""Conversion of camera frames to a method's input, and comparison of images with the fitted background."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vadbench.datamodules.types import Frame
from vadbench.datamodules.video.frames import ArrayFrame, IntensityRange, Size, TimedFrame, resize_image
from vadbench.errors import InputError

IGNORED_PIXEL_VALUE = 128
SAMPLE_COUNT = 500
LANDMARK_GRID_SHAPE = 8, 12
MIN_LANDMARK_GRADIENT = 4  # gray levels per pixel, at half size
MIN_LANDMARK_COUNT = 10
SHAKE_THRESHOLD_PIXELS = 0.3  # at half size
MEDIAN_CHANGE_THRESHOLD = 3  # gray levels
MEDIAN_ABSOLUTE_CHANGE_THRESHOLD = 12  # gray levels
EXPOSURE_TOLERANCE = 12  # gray levels; a smaller deviation from the background is not corrected
MAX_EXPOSURE_GAIN = 3
MIN_CONVERTED_LEVEL_COUNT = 32  # gray levels that a high-bit-depth frame must span without an intensity range
ASPECT_RATIO_TOLERANCE = 0.03


@dataclass(frozen=True)
class FramePreprocessor:
    """Resizes and masks the frames of one camera.

    Attributes:
        size: The width and height of the method's input.
        use_gray: Whether the method's input has one channel.
        ignore_mask: The ignore mask, [height, width].
        background: The median gray image of the training videos, [height, width, 1].
        intensity_range: The high-bit-depth values that map to 0 and 255. None for 8-bit video.
    """

    size: Size
    use_gray: bool
    ignore_mask: NDArray[np.bool_] | None = None
    background: Frame | None = None
    intensity_range: IntensityRange | None = None

    def preprocess_frame(self, frame: TimedFrame) -> Frame:
        """Return the method's input for `frame`, uint8 [height, width, channels]."""
        if self.intensity_range is not None and not frame.has_high_bit_depth:
            low, high = self.intensity_range
            raise InputError(
                f"the frames are 8-bit, but the model expects high-bit-depth values from {low:g} to {high:g}; "
                "use videos of one bit depth for fitting and scoring"
            )
        return self.apply_ignore_mask(frame.to_array(self.size, self.use_gray, self.intensity_range))

    def validate_bit_depth(self, frame: TimedFrame) -> None:
        """Reject a high-bit-depth frame that loses its contrast because there is no `intensity_range`."""
        if self.intensity_range is not None or not frame.has_high_bit_depth:
            return
        low, high = np.percentile(frame.to_array(self.size, gray=True), [1, 99])
        if high - low < MIN_CONVERTED_LEVEL_COUNT:
            raise InputError(
                f"the frames have a high bit depth and span only {high - low:.0f} of 256 levels in 8 bits, and the "
                "model has no intensity range; run `vadbench fit` on videos of this bit depth"
            )

    def apply_ignore_mask(self, image: Frame) -> Frame:
        if self.ignore_mask is None:
            return image
        return np.where(self.ignore_mask[..., None], np.uint8(IGNORED_PIXEL_VALUE), image)

    def with_background(self, images: list[Frame]) -> "FramePreprocessor":
        """Return a copy whose background is the median of `images`."""
        gray_images = [ArrayFrame(image, 0).to_array(self.size, gray=True) for image in images]
        return replace(self, background=np.median(gray_images, axis=0).astype(np.uint8))

    def downsample_to_gray(self, image: Frame) -> Frame:
        """Return `image` in gray at half size, which is the input of all camera checks."""
        width, height = self.size
        return ArrayFrame(image, 0).to_array((max(width // 2, 1), max(height // 2, 1)), gray=True)

    def detect_global_change(self, previous_gray: Frame, current_gray: Frame) -> bool:
        """Return True if exposure, lighting or camera pose changed between two half-size images."""
        change = self.subtract_samples(current_gray, previous_gray)
        displacements = self._landmarks.estimate_displacements(previous_gray, current_gray)
        return (
            abs(_compute_median(change)) >= MEDIAN_CHANGE_THRESHOLD
            or _compute_median(np.abs(change)) >= MEDIAN_ABSOLUTE_CHANGE_THRESHOLD
            or _compute_median(np.abs(displacements)) > SHAKE_THRESHOLD_PIXELS
        )

    def subtract_samples(self, gray: Frame, other_gray: Frame) -> NDArray[np.int16]:
        """Return `gray - other_gray` at the sample positions."""
        return np.subtract(gray.take(self.sample_indices), other_gray.take(self.sample_indices), dtype=np.int16)

    def estimate_translation(self, previous_gray: Frame, current_gray: Frame) -> float:
        """Return the larger of the x and y translations in half-size pixels. It saturates at the width of an edge."""
        return max(
            abs(_compute_median(landmarks.estimate_displacements(previous_gray, current_gray)))
            for landmarks in self._axis_landmarks
        )

    def compute_exposure_table(self, gray: Frame) -> NDArray[np.uint8] | None:
        """Return the lookup table that restores the background's exposure, or None within `EXPOSURE_TOLERANCE`."""
        levels, reference_levels = (
            np.percentile(image.take(self.sample_indices), [10, 50, 90]) for image in (gray, self.background_gray)
        )
        if np.abs(levels - reference_levels).max() < EXPOSURE_TOLERANCE:
            return None
        contrast_floor = EXPOSURE_TOLERANCE / 4
        gain = (np.ptp(reference_levels) + contrast_floor) / (np.ptp(levels) + contrast_floor)
        gain = np.clip(gain, 1 / MAX_EXPOSURE_GAIN, MAX_EXPOSURE_GAIN)
        table = (np.arange(256) - levels[1]) * gain + reference_levels[1]
        return np.asarray(table.round().clip(0, 255), np.uint8)

    @cached_property
    def background_gray(self) -> Frame:
        """The background at half size."""
        assert self.background is not None
        return self.downsample_to_gray(self.background)

    @cached_property
    def visible_mask(self) -> NDArray[np.bool_]:
        """The half-size pixels that are not near an ignored pixel, [height, width]."""
        ignored = (
            np.zeros(self.size[::-1], np.uint8) if self.ignore_mask is None else self.ignore_mask.view(np.uint8) * 255
        )
        dilated = np.atleast_3d(np.asarray(cv2.dilate(ignored, np.ones((13, 13), np.uint8)), np.uint8))
        is_visible: NDArray[np.bool_] = self.downsample_to_gray(dilated)[..., 0] == 0
        return is_visible if is_visible.any() else ~is_visible

    @cached_property
    def sample_indices(self) -> NDArray[np.intp]:
        """Flat indices of random visible half-size pixels."""
        visible_indices = np.flatnonzero(self.visible_mask)
        return np.random.default_rng(0).choice(visible_indices, min(len(visible_indices), SAMPLE_COUNT), replace=False)

    @cached_property
    def _landmarks(self) -> "_Landmarks":
        return _Landmarks.from_gradients(np.hypot(*compute_gradients(self.background_gray)) * self.visible_mask)

    @cached_property
    def _axis_landmarks(self) -> list["_Landmarks"]:
        """The landmarks of the x derivative and of the y derivative."""
        return [
            _Landmarks.from_gradients(gradients * self.visible_mask)
            for gradients in compute_gradients(self.background_gray)
        ]


class _Landmarks(NamedTuple):
    """The pixel with the strongest gradient in each tile of the background."""

    indices: NDArray[np.intp]  # flat
    gradients: NDArray[np.float32]

    @staticmethod
    def from_gradients(gradients: NDArray[Any]) -> "_Landmarks":
        row_count, column_count = LANDMARK_GRID_SHAPE
        rows = np.array_split(np.arange(gradients.size).reshape(gradients.shape), row_count)
        tiles = (tile.ravel() for row in rows for tile in np.array_split(row, column_count, axis=1) if tile.size)
        indices = np.array([tile[np.abs(gradients.take(tile)).argmax()] for tile in tiles])
        indices = indices[np.abs(gradients.take(indices)) >= MIN_LANDMARK_GRADIENT]
        return _Landmarks(indices, gradients.take(indices))

    def estimate_displacements(self, previous_gray: Frame, current_gray: Frame) -> NDArray[np.float32]:
        """Return each landmark's displacement along its gradient, or one zero if there are too few landmarks."""
        if len(self.indices) < MIN_LANDMARK_COUNT:
            return np.zeros(1, np.float32)
        change = np.subtract(current_gray.take(self.indices), previous_gray.take(self.indices), dtype=np.float32)
        return np.asarray(change / self.gradients, np.float32)


def read_ignore_mask(regions: list[str], source_size: Size, size: Size) -> NDArray[np.bool_] | None:
    """Return the union of `regions` at `size`, or None if there are none.

    Each region is the path of a mask image, or `LEFT,TOP,RIGHT,BOTTOM` in source pixels.
    """
    ignore_mask = np.zeros(size[::-1], bool)
    for region in regions:
        coordinates = [coordinate.strip() for coordinate in region.split(",")]
        if len(coordinates) == 4 and all(text.isdecimal() and len(text) < 10 for text in coordinates):
            mask = np.zeros(source_size[::-1], np.uint8)
            left, top, right, bottom = map(int, coordinates)
            mask[top:bottom, left:right] = 255
        else:
            mask = _read_mask_image(Path(region), source_size)
        if not mask.any():
            raise InputError(f"--ignore {region} hides nothing of the {source_size[0]}x{source_size[1]} image")
        ignore_mask |= resize_image(mask, size)[..., 0] > 0
    if ignore_mask.all():
        raise InputError("--ignore hides the whole frame; a mask must be black wherever the scene is monitored")
    return ignore_mask if regions else None


def is_aspect_ratio_different(size: tuple[int, ...], other_size: Size) -> bool:
    return abs(size[0] * other_size[1] / (size[1] * other_size[0]) - 1) > ASPECT_RATIO_TOLERANCE


def compute_gradients(gray: NDArray[Any]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the x and y derivatives in gray levels per pixel, each [height, width]."""
    gradient_x = np.asarray(cv2.Sobel(gray, cv2.CV_32F, 1, 0, scale=1 / 8), np.float32)
    gradient_y = np.asarray(cv2.Sobel(gray, cv2.CV_32F, 0, 1, scale=1 / 8), np.float32)
    return gradient_x, gradient_y


def apply_lookup_table(table: NDArray[np.uint8] | None, image: Frame) -> Frame:
    if table is None:
        return image
    return np.atleast_3d(np.asarray(cv2.LUT(image, table), np.uint8))


def _read_mask_image(path: Path, source_size: Size) -> NDArray[np.uint8]:
    try:
        with Image.open(path) as image:
            rgba = np.asarray(image.convert("RGBA"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"--ignore {path} is neither an image nor LEFT,TOP,RIGHT,BOTTOM") from error
    if is_aspect_ratio_different(rgba.shape[1::-1], source_size):
        raise InputError(f"the mask {path} has another shape than the {source_size[0]}x{source_size[1]} video")
    alpha = rgba[..., 3]
    has_transparency = alpha.min() < 128
    coverage = alpha if has_transparency else rgba[..., :3].max(axis=2)
    return np.asarray(coverage > coverage.max() // 2, np.uint8) * np.uint8(255)


def _compute_median(values: NDArray[Any]) -> float:
    """Return the upper median, which is several times faster than `np.median` on small arrays."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2])
