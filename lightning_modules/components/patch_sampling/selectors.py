"""Strategies that select the centers of a frame's patches."""

from collections import deque
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

type Points = NDArray[np.intp]  # [point, 2]: (y, x) in pixels
type Clip = NDArray[np.float32]  # [time, height, width], in gray levels

MAX_PEAK_COUNT = 64  # per frame
MASK_HISTORY_LENGTH = 9  # frames; includes the middle frame of any clip within the latency limit


class PointSelector(Protocol):
    """Selects patch centers in one video."""

    def observe_frame(self, frame: NDArray[np.uint8]) -> None:
        """Update the state with `frame` [height, width]. Called for every frame, before it is blurred."""

    def select_points(self, clip: Clip) -> Points:
        """Return the patch centers in the middle frame of `clip`, which holds the last observed frames, blurred."""


class ForegroundSelector:
    """Selects the peaks of the MOG2 foreground density, computed at half resolution.

    Args:
        window_size: Side length of a patch, in pixels at full resolution.
        min_foreground_ratio: The foreground fraction that the window around a peak must exceed.
        background_frames: History length of the background model.
    """

    def __init__(self, window_size: int, min_foreground_ratio: float, background_frames: int) -> None:
        self._half_window_size = window_size // 2
        self._min_foreground_ratio = min_foreground_ratio
        self._background_subtractor = cv2.createBackgroundSubtractorMOG2(background_frames, detectShadows=False)
        self._masks: deque[NDArray[np.uint8]] = deque(maxlen=MASK_HISTORY_LENGTH)

    def observe_frame(self, frame: NDArray[np.uint8]) -> None:
        height, width = frame.shape
        half_frame = cv2.resize(frame, (max(width // 2, 1), max(height // 2, 1)), interpolation=cv2.INTER_AREA)
        self._masks.append(np.asarray(self._background_subtractor.apply(half_frame), np.uint8))

    def select_points(self, clip: Clip) -> Points:
        window_size = self._half_window_size
        foreground = (self._masks[-1 - len(clip) // 2] > 0).astype(np.float32)
        foreground_ratio = cv2.blur(foreground, (window_size, window_size), borderType=cv2.BORDER_CONSTANT)
        density = apply_gaussian_blur(foreground, window_size / 5)
        return 2 * _find_peaks(density, window_size // 4, foreground_ratio > self._min_foreground_ratio)


@dataclass(frozen=True)
class InterestPointSelector:
    """Selects the peaks of the smoothed energy of the temporal gradient.

    Attributes:
        motion_threshold: The root mean square gradient that a peak must exceed, in gray levels per frame.
        pooling_sigma: Standard deviation of the Gaussian that smooths the energy, in pixels.
    """

    motion_threshold: float
    pooling_sigma: float

    def observe_frame(self, frame: NDArray[np.uint8]) -> None:
        """Do nothing: this selector is stateless."""

    def select_points(self, clip: Clip) -> Points:
        energy = apply_gaussian_blur(np.square(np.diff(clip, axis=0)).mean(axis=0), self.pooling_sigma)
        return _find_peaks(energy, round(1.5 * self.pooling_sigma), energy > self.motion_threshold**2)


@dataclass(frozen=True)
class MovingCellSelector:
    """Selects the centers of the moving cells of a regular grid.

    Attributes:
        cell_size: Side length of a cell, in pixels.
        motion_threshold: The mean absolute difference that a cell must exceed, in gray levels per frame.
    """

    cell_size: int
    motion_threshold: float

    def observe_frame(self, frame: NDArray[np.uint8]) -> None:
        """Do nothing: this selector is stateless."""

    def select_points(self, clip: Clip) -> Points:
        change = cv2.blur(np.abs(np.diff(clip, axis=0)).mean(axis=0), (self.cell_size, self.cell_size))
        center_offset = self.cell_size // 2
        cell_change = change[center_offset :: self.cell_size, center_offset :: self.cell_size]
        return np.argwhere(cell_change > self.motion_threshold) * self.cell_size + center_offset


def apply_gaussian_blur(image: NDArray[np.float32], sigma: float) -> NDArray[np.float32]:
    """Blur `image` [height, width] with a standard deviation of `sigma` pixels."""
    return np.asarray(cv2.GaussianBlur(image, (0, 0), sigma), np.float32)


def _find_peaks(response: NDArray[np.float32], radius: int, candidate_mask: NDArray[np.bool_]) -> Points:
    """Return the `MAX_PEAK_COUNT` strongest local maxima of `response` within `candidate_mask`, in descending order."""
    window_size = 2 * radius + 1
    width = response.shape[1]
    is_local_maximum = response >= cv2.dilate(response, np.ones((window_size, window_size), np.uint8))
    peak_indices = np.flatnonzero(candidate_mask & is_local_maximum)
    peak_indices = peak_indices[np.argsort(-response.ravel()[peak_indices], kind="stable")]
    y, x = np.divmod(peak_indices, width)
    # Every pixel of a plateau is a local maximum, so only the first peak in each window-sized tile is retained.
    tile_indices = y // window_size * width + x // window_size
    _, first_indices = np.unique(tile_indices, return_index=True)
    return np.column_stack([y, x])[np.sort(first_indices)[:MAX_PEAK_COUNT]]
