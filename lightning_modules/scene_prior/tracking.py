"""Motion and shape features of the moving cells, averaged along the trajectories of the optical flow."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from vadbench.lightning_modules.scene_prior.flow import (
    CELL_SIZE,
    FloatArray,
    GrayImage,
    IndexArray,
    average_over_cells,
    compute_sparse_flow,
)
from vadbench.lightning_modules.scene_prior.sampling import SamplingConfig

# The channels of the tracker's two fields of exponentially decaying sums. The velocity field's last channel is unused.
CHANNEL_COUNT = 4
VELOCITY_X, VELOCITY_Y, VELOCITY_WEIGHT = range(3)
VELOCITY_XY = slice(VELOCITY_X, VELOCITY_Y + 1)
LOG_EDGE_RATIO, VELOCITY_DEVIATION, SPEED, APPEARANCE_WEIGHT = range(4)

EDGE_KERNEL_RADIUS = 2  # cells
EDGE_SIGMA = 1.2  # cells


class MovingCellFeatures(NamedTuple):
    """The features of the moving cells, averaged over their tracks. Every field has the shape [cell].

    Attributes:
        cell_indices: Row-major indices in the grid.
        velocity_x: Pixels per step, positive to the right.
        velocity_y: Pixels per step, positive downwards.
        track_confidence: From 0 to 1, increasing with the length of the track.
        jitter: Mean deviation of the velocity from its running mean, divided by the speed.
        log_edge_ratio: Logarithm of the ratio of horizontal to vertical edge strength. High for wide, low objects.
    """

    cell_indices: IndexArray
    velocity_x: FloatArray
    velocity_y: FloatArray
    track_confidence: FloatArray
    jitter: FloatArray
    log_edge_ratio: FloatArray


class TrackerStep(NamedTuple):
    """The output of `FlowTracker` for one step.

    Attributes:
        features: The features of the matched cells.
        unmatched_change: [rows, columns]. The change of the cells without a valid match, in gray levels.
    """

    features: MovingCellFeatures
    unmatched_change: FloatArray


class FlowTracker:
    """Tracks the moving cells of one video without detection or data association.

    The state is two fields of exponentially decaying sums over the grid, which every step warps along the flow.

    Args:
        config: The sampling of the video.
        velocity_time_constant: Averaging time of the velocity, in seconds. Averaging suppresses limb motion.
        appearance_time_constant: Averaging time of `jitter` and `log_edge_ratio`, in seconds.
    """

    def __init__(self, config: SamplingConfig, velocity_time_constant: float, appearance_time_constant: float) -> None:
        self.config = config
        self.step_count = 0
        self._velocity_decay = _compute_decay(config.step_seconds, velocity_time_constant)
        self._appearance_decay = _compute_decay(config.step_seconds, appearance_time_constant)
        self._cell_positions = np.indices(config.grid_shape, np.float32)[::-1].reshape(2, -1).T.copy()  # (x, y)
        self._previous_frame: GrayImage | None = None
        self._velocity_field = np.zeros((*config.grid_shape, CHANNEL_COUNT), np.float32)
        self._appearance_field = np.zeros_like(self._velocity_field)

    def push_frame(self, frame: GrayImage) -> TrackerStep | None:
        """Return the step that ends at `frame`, or None for the first frame. The tracker may retain `frame`."""
        previous_frame = self._previous_frame
        frame = self.config.resize_frame(frame)
        self._previous_frame = frame
        if previous_frame is None:
            return None
        self.step_count += 1
        flow = compute_sparse_flow(previous_frame, frame, self.config.motion_threshold, self.config.pyramid_levels)
        # The median filter removes outliers and isolated cells.
        flow_field = np.asarray(cv2.medianBlur(flow.field, 3), np.float32)
        motion_mask = flow_field[..., 2]
        cell_indices = np.flatnonzero(motion_mask > 0)
        velocities = flow_field.reshape(-1, 3).take(cell_indices, axis=0)[:, :2]
        log_edge_ratios = _compute_log_edge_ratios(frame, motion_mask, cell_indices)
        features = self._update_tracks(cell_indices, velocities, log_edge_ratios)
        return TrackerStep(features=features, unmatched_change=flow.unmatched_change)

    def _update_tracks(
        self, cell_indices: IndexArray, velocities: FloatArray, log_edge_ratios: FloatArray
    ) -> MovingCellFeatures:
        """Add one step's measurements to the sums at the cells' previous positions, and return the means."""
        previous_positions = self._cell_positions.take(cell_indices, axis=0) - velocities / CELL_SIZE

        velocity_sums = self._velocity_decay * _sample_bilinear(self._velocity_field, previous_positions)
        previous_means = velocity_sums[:, VELOCITY_XY] / (velocity_sums[:, VELOCITY_WEIGHT, None] + 1e-6)
        deviations = velocities - previous_means
        velocity_sums[:, VELOCITY_XY] += velocities
        velocity_sums[:, VELOCITY_WEIGHT] += 1
        velocity_x = velocity_sums[:, VELOCITY_X] / velocity_sums[:, VELOCITY_WEIGHT]
        velocity_y = velocity_sums[:, VELOCITY_Y] / velocity_sums[:, VELOCITY_WEIGHT]

        appearance_sums = self._appearance_decay * _sample_bilinear(self._appearance_field, previous_positions)
        appearance_sums[:, LOG_EDGE_RATIO] += log_edge_ratios
        appearance_sums[:, VELOCITY_DEVIATION] += np.hypot(*deviations.T)
        appearance_sums[:, SPEED] += np.hypot(velocity_x, velocity_y)
        appearance_sums[:, APPEARANCE_WEIGHT] += 1

        for field, sums in ((self._velocity_field, velocity_sums), (self._appearance_field, appearance_sums)):
            field.fill(0)
            field.reshape(-1, CHANNEL_COUNT)[cell_indices] = sums

        # All tracks are short at the start of a video. The square root makes this a partial bias correction.
        confidence_scale = (1 - self._velocity_decay) / math.sqrt(1 - self._velocity_decay**self.step_count)
        return MovingCellFeatures(
            cell_indices=cell_indices,
            velocity_x=velocity_x * self.config.velocity_scale,
            velocity_y=velocity_y * self.config.velocity_scale,
            track_confidence=velocity_sums[:, VELOCITY_WEIGHT] * confidence_scale,
            jitter=appearance_sums[:, VELOCITY_DEVIATION] / (appearance_sums[:, SPEED] + 1e-3),
            log_edge_ratio=appearance_sums[:, LOG_EDGE_RATIO] / appearance_sums[:, APPEARANCE_WEIGHT],
        )


def _compute_decay(step_seconds: float, time_constant: float) -> float:
    """Return the decay factor per step. A `time_constant` of 0 disables averaging."""
    return math.exp(-step_seconds / time_constant) if time_constant > 0 else 0


def _sample_bilinear(field: FloatArray, positions: FloatArray) -> FloatArray:
    """Interpolate `field` [rows, columns, channel] at (x, y) `positions` [cell, 2], giving [cell, channel]."""
    if not len(positions):
        return np.empty((0, CHANNEL_COUNT), np.float32)
    return np.asarray(cv2.remap(field, positions[None], None, cv2.INTER_LINEAR)[0], np.float32)


def _compute_log_edge_ratios(frame: GrayImage, motion_mask: FloatArray, cell_indices: IndexArray) -> FloatArray:
    """Return the log ratio of horizontal to vertical edge strength in the moving cells around every cell, [cell]."""
    if not len(cell_indices):
        return np.empty(0, np.float32)
    # For speed, only the rows within the kernel radius of a moving cell are processed.
    column_count = motion_mask.shape[1]
    start_row = max(cell_indices[0] // column_count - EDGE_KERNEL_RADIUS, 0)
    stop_row = cell_indices[-1] // column_count + EDGE_KERNEL_RADIUS + 1
    padded = cv2.copyMakeBorder(frame[start_row * CELL_SIZE : stop_row * CELL_SIZE], 1, 1, 1, 1, cv2.BORDER_REPLICATE)
    band_mask = motion_mask[start_row:stop_row]
    band_indices = cell_indices - start_row * column_count
    horizontal_edges = _pool_edges(cv2.absdiff(padded[2:, 1:-1], padded[:-2, 1:-1]), band_mask).take(band_indices)
    vertical_edges = _pool_edges(cv2.absdiff(padded[1:-1, 2:], padded[1:-1, :-2]), band_mask).take(band_indices)
    return np.asarray(np.log((horizontal_edges + 1) / (vertical_edges + 1)), np.float32)


def _pool_edges(gradient_magnitudes: NDArray[Any], motion_mask: FloatArray) -> NDArray[Any]:
    """Return the Gaussian-weighted sum of the gradients in the moving cells, [rows, columns]."""
    kernel_size = 2 * EDGE_KERNEL_RADIUS + 1
    masked_gradients = average_over_cells(gradient_magnitudes) * motion_mask
    return cv2.GaussianBlur(masked_gradients, (kernel_size, kernel_size), EDGE_SIGMA)
