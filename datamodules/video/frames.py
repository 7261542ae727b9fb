"""A frame with its timestamp. Pixels are converted on demand, directly to the requested size."""

__lazy_modules__ = ["cv2"]

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from vadbench.datamodules.types import Frame

Size = tuple[int, int]  # width, height
IntensityRange = tuple[float, float]  # the source values that map to 0 and to 255

MAX_WORKING_PIXEL_COUNT = 480 * 270
LUMA_FIRST_FORMATS = {"gray", "nv12", *(f"yuv{j}{sampling}p" for j in ("", "j") for sampling in (420, 422, 444))}
LIMITED_TO_FULL_RANGE_LUT = ((np.arange(256) - 16) * 255 / 219).round().clip(0, 255).astype(np.uint8)
FULL_COLOR_RANGE = 2  # in FFmpeg's AVColorRange
MIN_ASPECT_DISTORTION = 1.01  # below this, the sample aspect ratio only compensates for a rounded width
MAX_ASPECT_DISTORTION = 4.0  # above this, it is invalid

INTENSITY_SAMPLE_PIXEL_COUNT = 128 * 128  # per frame
INTENSITY_PERCENTILES = 0.1, 99.9  # within a frame; excludes dead and hot pixels
INTENSITY_FRAME_PERCENTILE = 10  # across frames; excludes flashes and sensor recalibrations
INTENSITY_HEADROOM_RATIO = 0.25  # of the observed range, added at each end


@dataclass
class TimedFrame(ABC):
    """One frame of a video.

    Attributes:
        pixels: The unconverted image, whose type depends on the subclass.
        seconds: The time since the first frame of the video.
        dropped_frame_count: The number of frames that are missing just before this one and keep their indices.
        is_discontinuous: True if this frame does not continue the previous one, whatever its timestamp.
    """

    pixels: Any
    seconds: float
    dropped_frame_count: int = 0
    is_discontinuous: bool = False

    @property
    @abstractmethod
    def size(self) -> Size:
        """The display size."""

    @property
    @abstractmethod
    def has_high_bit_depth(self) -> bool:
        """True for sensor values of more than 8 bits, which need an `IntensityRange` to keep their contrast."""

    @abstractmethod
    def to_array(self, size: Size, gray: bool, intensity_range: IntensityRange | None = None) -> Frame:
        """Return the image as uint8 [height, width, 1 if `gray` else 3].

        Args:
            size: The output width and height.
            gray: Whether to return luma instead of RGB.
            intensity_range: The source values that map to 0 and 255. It is ignored unless `has_high_bit_depth`.
                The default is the full range of the pixel format for integers, and 0 to 255 for floats.
        """

    @abstractmethod
    def get_source_values(self) -> NDArray[Any]:
        """Return the values that an `IntensityRange` refers to, [height, width, channels]."""


class ArrayFrame(TimedFrame):
    """`pixels` is a uint8, uint16 or float32 array, [height, width, 1 or 3 (RGB)]."""

    @property
    def size(self) -> Size:
        return self.pixels.shape[1], self.pixels.shape[0]

    @property
    def has_high_bit_depth(self) -> bool:
        return bool(self.pixels.dtype != np.uint8)

    def get_source_values(self) -> NDArray[Any]:
        return np.asarray(self.pixels)

    def to_array(self, size: Size, gray: bool, intensity_range: IntensityRange | None = None) -> Frame:
        image = _convert_to_uint8(self.pixels, intensity_range) if self.has_high_bit_depth else self.pixels
        if gray and image.shape[2] == 3:
            image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        image = resize_image(image, size)
        return image if gray or image.shape[2] == 3 else image.repeat(3, axis=2)


@dataclass(frozen=True)
class DisplayGeometry:
    """How a player transforms the stored image: it scales the width, transposes, and then flips."""

    width_scale: float = 1.0
    is_transposed: bool = False
    is_flipped_horizontally: bool = False
    is_flipped_vertically: bool = False

    @classmethod
    def from_frame(cls, frame: Any, sample_aspect_ratio: Any = None) -> "DisplayGeometry":
        """Read the display matrix of a PyAV frame. `sample_aspect_ratio` is its stream's."""
        width_scale = float(sample_aspect_ratio or 1)
        if not MIN_ASPECT_DISTORTION < max(width_scale, 1 / width_scale) <= MAX_ASPECT_DISTORTION:
            width_scale = 1.0
        side_data = frame.side_data.get("DISPLAYMATRIX")
        if side_data is None:
            return cls(width_scale)
        (x_to_x, x_to_y), (y_to_x, y_to_y) = np.frombuffer(side_data, np.int32).reshape(3, 3)[:2, :2].tolist()
        if abs(x_to_y) > abs(x_to_x):
            return cls(width_scale, True, y_to_x < 0, x_to_y < 0)
        return cls(width_scale, False, x_to_x < 0, y_to_y < 0)

    def transpose_size(self, size: Size) -> Size:
        """Convert a size from the stored orientation to the displayed one, or back."""
        return (size[1], size[0]) if self.is_transposed else size

    def orient_image(self, image: Frame) -> Frame:
        """Transpose and flip a stored [height, width, channels] image."""
        if self.is_transposed:
            image = image.swapaxes(0, 1)
        if self.is_flipped_horizontally:
            image = image[:, ::-1]
        if self.is_flipped_vertically:
            image = image[::-1]
        return np.ascontiguousarray(image)


@dataclass
class DecodedFrame(TimedFrame):
    """`pixels` is a PyAV frame, which `geometry` transforms to what a player shows."""

    geometry: DisplayGeometry = DisplayGeometry()

    @property
    def size(self) -> Size:
        width = max(round(self.pixels.width * self.geometry.width_scale), 1)
        return self.geometry.transpose_size((width, self.pixels.height))

    @property
    def has_high_bit_depth(self) -> bool:
        # 10-bit YUV is encoded for display and already spans its range. Gray formats carry raw sensor values.
        pixel_format = self.pixels.format
        return bool(pixel_format.name.startswith("gray") and pixel_format.components[0].bits > 8)

    def get_source_values(self) -> NDArray[Any]:
        if not self.has_high_bit_depth:
            return np.asarray(self.pixels.to_ndarray(format="rgb24"))
        return np.atleast_3d(self.pixels.to_ndarray())

    def to_array(self, size: Size, gray: bool, intensity_range: IntensityRange | None = None) -> Frame:
        frame = self.pixels
        size = self.geometry.transpose_size(size)
        if self.has_high_bit_depth and intensity_range is not None:
            image = ArrayFrame(self.get_source_values(), 0).to_array(size, gray, intensity_range)
        elif gray and frame.format.name in LUMA_FIRST_FORMATS:
            image = self._resize_luma_plane(size)
        else:
            image = ArrayFrame(frame.to_ndarray(format="rgb24"), 0).to_array(size, gray)
        return self.geometry.orient_image(image)

    def _resize_luma_plane(self, size: Size) -> Frame:
        """Return full-range luma without a conversion to RGB."""
        frame = self.pixels
        plane = frame.planes[0]
        luma = resize_image(np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)[:, : frame.width], size)
        if frame.format.name.startswith(("yuvj", "gray")) or frame.color_range == FULL_COLOR_RANGE:
            return luma
        return np.atleast_3d(np.asarray(cv2.LUT(luma, LIMITED_TO_FULL_RANGE_LUT), np.uint8))


def estimate_intensity_range(frames: Iterable[TimedFrame]) -> IntensityRange | None:
    """Return the range of the high-bit-depth frames' values, with headroom for warmer or colder objects.

    Returns None if no frame has a high bit depth. The frames are consumed one at a time and are not retained.
    """
    frame_ranges = []
    for frame in frames:
        if not frame.has_high_bit_depth:
            continue
        values = frame.get_source_values()
        stride = math.ceil(math.sqrt(values.shape[0] * values.shape[1] / INTENSITY_SAMPLE_PIXEL_COUNT))
        samples = values[::stride, ::stride]
        samples = samples[np.isfinite(samples)]
        if samples.size:
            frame_ranges.append(np.percentile(samples, INTENSITY_PERCENTILES))
    if not frame_ranges:
        return None
    frame_minima, frame_maxima = np.transpose(frame_ranges)
    minimum = float(np.percentile(frame_minima, INTENSITY_FRAME_PERCENTILE, method="higher"))
    maximum = float(np.percentile(frame_maxima, 100 - INTENSITY_FRAME_PERCENTILE, method="lower"))
    headroom = INTENSITY_HEADROOM_RATIO * (maximum - minimum) or 1.0  # a constant video still needs a valid range
    return minimum - headroom, maximum + headroom


def compute_working_size(size: Size) -> Size:
    """Divide `size` by the smallest integer that brings it within `MAX_WORKING_PIXEL_COUNT`."""
    divisor = math.ceil(math.sqrt(size[0] * size[1] / MAX_WORKING_PIXEL_COUNT))
    return max(size[0] // divisor, 1), max(size[1] // divisor, 1)


def resize_image(image: Any, size: Size) -> Frame:
    """Resize a [height, width] or [height, width, channels] image by area averaging. The result has 3 dimensions."""
    while image.shape[1] >= 2 * size[0] and len(image) >= 2 * size[1]:  # halving is OpenCV's fast path
        image = cv2.resize(image, (image.shape[1] // 2, len(image) // 2), interpolation=cv2.INTER_AREA)
    if image.shape[1::-1] != size:
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    return np.atleast_3d(image)


def _convert_to_uint8(values: NDArray[Any], intensity_range: IntensityRange | None) -> Frame:
    """Map `intensity_range` linearly to 0..255 and clip. NaN, which marks an invalid pixel, maps to 0."""
    if intensity_range is None and values.dtype == np.uint16:
        return (values >> 8).astype(np.uint8)
    minimum, maximum = intensity_range or (0.0, 255.0)
    scaled = (values.astype(np.float32) - minimum) * (255 / (maximum - minimum))
    return np.asarray(np.fmin(np.fmax(scaled, 0), 255).round(), np.uint8)
