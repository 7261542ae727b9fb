"""Sparse Lucas-Kanade optical flow at the changed cells of a regular grid."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

type GrayImage = NDArray[np.uint8]  # [height, width]
type FloatArray = NDArray[np.floating[Any]]
type IndexArray = NDArray[np.intp]

CELL_SIZE = 4  # pixels
WINDOW_SIZE = 8  # pixels, of the Lucas-Kanade window
TERMINATION_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 3, 0.1)  # 3 iterations or 0.1 pixels
# Levels above the base image. Without any, the maximum displacement is 4 pixels, and every level doubles it.
DEFAULT_PYRAMID_LEVELS = 2
# A match is valid if its error is at most this fraction of the frame difference without motion compensation.
MAX_MATCH_ERROR_RATIO = 0.8
# The noise level of a frame pair is this quantile of its cell differences. A changed cell exceeds a multiple of it.
NOISE_QUANTILE = 0.3
NOISE_FACTOR = 2.3


class SparseFlow(NamedTuple):
    """The flow between two frames.

    Attributes:
        field: [rows, columns, 3]. The x and y velocity in pixels per step and 1 for a matched cell, otherwise zeros.
        unmatched_change: [rows, columns]. The mean absolute difference in gray levels of a cell that changed and has
            no valid match, otherwise 0.
    """

    field: FloatArray
    unmatched_change: FloatArray

    def select_matched_velocities(self) -> FloatArray:
        """Return the (x, y) velocities of the matched cells, [cell, 2]."""
        return self.field[self.field[..., 2] > 0, :2]


def compute_sparse_flow(
    previous_frame: GrayImage,
    current_frame: GrayImage,
    motion_threshold: float,
    pyramid_levels: int = DEFAULT_PYRAMID_LEVELS,
) -> SparseFlow:
    """Match the changed cells of `current_frame` in `previous_frame`.

    Args:
        previous_frame: [height, width].
        current_frame: [height, width].
        motion_threshold: A cell has changed if its mean absolute difference exceeds both this value, in gray levels,
            and `NOISE_FACTOR` times the noise level.
        pyramid_levels: Number of pyramid levels above the base image.
    """
    difference = cv2.absdiff(previous_frame, current_frame)
    cell_change = average_over_cells(difference)
    cumulative_histogram = np.bincount(cell_change.ravel()).cumsum()
    noise_level = int(cumulative_histogram.searchsorted(int(NOISE_QUANTILE * cell_change.size), "right"))
    cell_indices = np.flatnonzero(cell_change > max(motion_threshold, NOISE_FACTOR * noise_level))

    field = np.zeros((cell_change.size, 3), np.float32)
    unmatched_change = np.zeros(cell_change.size, np.float32)
    if len(cell_indices):
        rows, columns = np.divmod(cell_indices, cell_change.shape[1])
        # For speed, the pyramids cover only the band of image rows around the changed cells.
        margin = WINDOW_SIZE << pyramid_levels
        top = max(int(rows[0]) * CELL_SIZE - margin, 0)
        band = slice(top, (int(rows[-1]) + 1) * CELL_SIZE + margin)
        x = columns * CELL_SIZE + CELL_SIZE // 2
        y = rows * CELL_SIZE + (CELL_SIZE // 2 - top)
        current_points = np.column_stack([x, y]).astype(np.float32)
        previous_points, status, match_errors = cv2.calcOpticalFlowPyrLK(
            current_frame[band],
            previous_frame[band],
            current_points,
            current_points.copy(),
            winSize=(WINDOW_SIZE, WINDOW_SIZE),
            maxLevel=pyramid_levels,
            criteria=TERMINATION_CRITERIA,
        )
        zero_motion_errors = cv2.blur(difference[band], (WINDOW_SIZE, WINDOW_SIZE))[y, x]
        is_matched = np.where(status, match_errors, np.inf)[:, 0] <= MAX_MATCH_ERROR_RATIO * zero_motion_errors
        velocities = current_points - previous_points
        field[cell_indices] = np.where(is_matched[:, None], np.column_stack([velocities, is_matched]), 0)
        unmatched_change[cell_indices] = np.where(is_matched, 0, cell_change.take(cell_indices))
    return SparseFlow(
        field=field.reshape(*cell_change.shape, 3), unmatched_change=unmatched_change.reshape(cell_change.shape)
    )


def average_over_cells(image: NDArray[Any]) -> GrayImage:
    """Return the mean of every complete cell of a uint8 image, [rows, columns]."""
    height, width = image.shape
    image = image[: height // CELL_SIZE * CELL_SIZE, : width // CELL_SIZE * CELL_SIZE]
    # OpenCV downsamples twice by 2 several times faster than once by 4.
    for _ in range(2):
        image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return np.asarray(image, np.uint8)
