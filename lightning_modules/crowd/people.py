"""Positions and velocities of tracked people on the ground plane, in meters and seconds."""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vadbench.datamodules.types import Boxes

type FloatArray = NDArray[np.float64]
type Mask = NDArray[np.bool_]

BODY_HEIGHT_METERS = 1.7  # assumed for the median box
SCALE_TIME_CONSTANT_SECONDS = 3.0  # of the moving average of the median box height
VELOCITY_INTERVAL_SECONDS = 0.45
MAX_VELOCITY_INTERVAL_SECONDS = 1.0  # for a person who was undetected at the start of the normal interval
MIN_MOVING_SPEED = 0.3  # m/s; a slower person is stationary and has no direction


class PersonStates(NamedTuple):
    """The people in one frame."""

    positions: FloatArray  # [person, 2], in m
    velocities: FloatArray  # [person, 2], in m/s; NaN if the track has no position to measure from
    sizes: FloatArray  # [person, 2], width and height in m


class GroundPlaneProjector:
    """Converts the tracked boxes of one video at `fps` frames per second to metric `PersonStates`.

    There is no camera calibration: the image is treated as the ground plane, scaled by the median box height.
    """

    def __init__(self, fps: float) -> None:
        self._fps = fps
        self._velocity_lag = max(round(VELOCITY_INTERVAL_SECONDS * fps), 1)  # frames
        max_lag = max(math.ceil(MAX_VELOCITY_INTERVAL_SECONDS * fps), self._velocity_lag)
        self._center_history: deque[dict[int, list[float]]] = deque(maxlen=max_lag)  # by track id, newest frame first
        self._body_height_pixels = 0.0
        self._height_sample_count = 0

    def project(self, boxes: Boxes, track_ids: NDArray[np.int64]) -> PersonStates:
        """Return the states for the next frame's `boxes`, [person, 5] in pixels, and their `track_ids`, [person]."""
        corners = boxes[:, :4].astype(np.float64)
        centers = (corners[:, :2] + corners[:, 2:]) / 2
        sizes = corners[:, 2:] - corners[:, :2]
        if len(boxes):
            self._update_body_height(sizes[:, 1])
        velocities = self._estimate_velocities(centers, track_ids.tolist())
        self._center_history.appendleft(dict(zip(track_ids.tolist(), centers.tolist(), strict=True)))
        meters_per_pixel = BODY_HEIGHT_METERS / max(self._body_height_pixels, 1)
        return PersonStates(
            positions=centers * meters_per_pixel,
            velocities=velocities * meters_per_pixel,
            sizes=sizes * meters_per_pixel,
        )

    def _update_body_height(self, heights: FloatArray) -> None:
        """Update a cumulative average of the median height, which becomes an exponential one."""
        self._height_sample_count += 1
        update_rate = max(1 / self._height_sample_count, 1 - math.exp(-1 / (SCALE_TIME_CONSTANT_SECONDS * self._fps)))
        upper_median = np.sort(heights)[len(heights) // 2]
        self._body_height_pixels += update_rate * (upper_median - self._body_height_pixels)

    def _estimate_velocities(self, centers: FloatArray, track_ids: list[int]) -> FloatArray:
        """Return [person, 2] in pixels per second, from the latest center at least `_velocity_lag` frames old."""
        previous_centers = [[math.nan, math.nan]] * len(track_ids)
        elapsed_seconds = [math.nan] * len(track_ids)
        for person_index, track_id in enumerate(track_ids):
            for lag in range(self._velocity_lag, len(self._center_history) + 1):
                if (center := self._center_history[lag - 1].get(track_id)) is not None:
                    previous_centers[person_index] = center
                    elapsed_seconds[person_index] = lag / self._fps
                    break
        return (centers - np.array(previous_centers).reshape(-1, 2)) / np.array(elapsed_seconds)[:, None]


class PaddedPersonStates:
    """The people in several frames, zero-padded to a common count, with the quantities that the features share.

    Attributes:
        present_mask: [frame, person], false for padding.
        tracked_mask: [frame, person], true if the velocity is known.
        moving_mask: [frame, person], true at `MIN_MOVING_SPEED` or above.
        positions: [frame, person, 2], in m.
        sizes: [frame, person, 2], width and height in m.
        aspect_ratios: [frame, person], width over height.
        velocities: [frame, person, 2], in m/s; 0 if unknown.
        speeds: [frame, person], in m/s.
        headings: [frame, person, 3], unit vectors. A stationary person points along the third axis, and so is parallel
            to other stationary people and orthogonal to moving ones.
        pair_mask: [frame, person, person], true for two distinct people who are present.
        distances: [frame, person, person], in m.
        angles: [frame, person, person], between headings, in radians.
        speed_differences: [frame, person, person], absolute, in m/s.
    """

    def __init__(self, frame_states: Sequence[PersonStates]) -> None:
        person_counts = np.array([len(states.positions) for states in frame_states])
        self.present_mask = np.arange(person_counts.max(initial=1)) < person_counts[:, None]
        self.positions = self._pad([states.positions for states in frame_states])
        self.sizes = self._pad([states.sizes for states in frame_states])
        self.aspect_ratios = self.sizes[..., 0] / self.sizes[..., 1].clip(min=1e-6)

        velocities = self._pad([states.velocities for states in frame_states])
        self.tracked_mask = self.present_mask & ~np.isnan(velocities[..., 0])
        self.velocities = np.where(self.tracked_mask[..., None], velocities, 0)
        self.speeds = np.hypot(self.velocities[..., 0], self.velocities[..., 1])
        self.moving_mask = self.speeds >= MIN_MOVING_SPEED
        directions = self.velocities / np.where(self.moving_mask, self.speeds, np.inf)[..., None]
        self.headings = np.concatenate([directions, ~self.moving_mask[..., None]], axis=2)

        self.pair_mask = create_pair_mask(self.present_mask)
        self.distances = compute_pairwise_distances(self.positions)
        self.angles = compute_pairwise_angles(self.headings)
        self.speed_differences = np.abs(self.speeds[:, :, None] - self.speeds[:, None])

    def _pad(self, frame_vectors: Sequence[FloatArray]) -> FloatArray:
        padded = np.zeros((*self.present_mask.shape, 2))
        padded[self.present_mask] = np.concatenate(frame_vectors)
        return padded


def create_pair_mask(mask: Mask) -> Mask:
    """Return [frame, person, person], true for two distinct people whom `mask`, [frame, person], selects."""
    return mask[:, :, None] & mask[:, None] & ~np.eye(mask.shape[1], dtype=bool)


def compute_pairwise_distances(positions: FloatArray) -> FloatArray:
    """Return the Euclidean distances, [frame, person, person], between `positions`, [frame, person, 2]."""
    x_offsets = positions[:, :, None, 0] - positions[:, None, :, 0]
    y_offsets = positions[:, :, None, 1] - positions[:, None, :, 1]
    return np.sqrt(x_offsets * x_offsets + y_offsets * y_offsets)


def compute_pairwise_angles(headings: FloatArray) -> FloatArray:
    """Return the angles in radians, [frame, person, person], between unit `headings`, [frame, person, axis]."""
    return np.arccos((headings @ headings.mT).clip(-1, 1))


def compute_masked_mean(values: NDArray[np.generic], mask: Mask) -> FloatArray:
    """Return each frame's mean of the `values`, [frame, ...], that `mask` selects, or 0 if it selects none."""
    axes = tuple(range(1, mask.ndim))
    return np.where(mask, values, 0).sum(axis=axes) / np.maximum(mask.sum(axis=axes), 1)
