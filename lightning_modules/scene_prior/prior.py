"""Per-location statistics of normal motion, and the deviation of a moving cell from them."""

import math
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from vadbench.lightning_modules.scene_prior.flow import FloatArray, IndexArray
from vadbench.lightning_modules.scene_prior.tracking import MovingCellFeatures

# The tables have one entry for each location of this grid, at any frame size.
ROW_COUNT = 48
COLUMN_COUNT = 64
LOCATION_COUNT = ROW_COUNT * COLUMN_COUNT
DIRECTION_BIN_COUNT = 8


class Sigmas(NamedTuple):
    """The standard deviations of a Gaussian kernel, as fractions of the frame's height and width."""

    y: float
    x: float


# A local mean is estimated hierarchically: the whole scene, then a band of rows, then the neighborhood.
SPEED_SIGMAS = (Sigmas(y=0.05, x=0.7), Sigmas(y=0.05, x=0.07))
APPEARANCE_SIGMAS = (Sigmas(y=0.1, x=0.7), Sigmas(y=0.1, x=0.07))
DIRECTIONAL_SPEED_SIGMAS = Sigmas(y=0.1, x=0.1)
DIRECTION_SIGMAS = Sigmas(y=0.025, x=0.2)
OCCUPANCY_SIGMAS = Sigmas(y=0.03, x=0.02)
# The weight of the coarser estimate, relative to the observations at a location with an average amount of motion.
SHRINKAGE_RATIO = 0.02
SCENE_SHRINKAGE_RATIO = 0.002  # the same for a direction's scene-wide speed, relative to all observations

MIN_MEAN_SPEED = 0.05  # pixels per step
JITTER_FLOOR = np.float32(0.05)
# Of the speed ratio, the rigidity and the log edge ratio. They limit the sensitivity in a very uniform scene.
MIN_STDS = (0.18, 0.3, 0.22)

# A cue is positive above this speed ratio, or below this probability or occupancy.
SPEED_RATIO_THRESHOLD = 0.9
DIRECTION_PROBABILITY_THRESHOLD = 0.16
OCCUPANCY_THRESHOLD = 0.05
DIRECTION_PROBABILITY_FLOOR = 0.007
OCCUPANCY_FLOOR = 0.0005
# In the order of `Deviations.scores`. Rigidity and shape are capped, because overlapping pedestrians also raise them.
MAX_DEVIATION_SCORES = np.array([np.inf, np.inf, np.inf, 3, 3], np.float32)[:, None]


def compute_location_indices(grid_shape: tuple[int, int]) -> IndexArray:
    """Return the table location that contains the center of every cell of a grid, [rows * columns]."""
    row_count, column_count = grid_shape
    rows = (2 * np.arange(row_count) + 1) * ROW_COUNT // (2 * row_count)
    columns = (2 * np.arange(column_count) + 1) * COLUMN_COUNT // (2 * column_count)
    return (rows[:, None] * COLUMN_COUNT + columns).ravel()


class DirectionBins(NamedTuple):
    """The two direction bins adjacent to every cell's velocity, for linear interpolation.

    Attributes:
        lower_indices: [cell]. Flat indices into a table of shape [location, direction bin].
        upper_indices: [cell]. The same for the next bin.
        upper_weights: [cell]. The interpolation weight of the upper bin.
    """

    lower_indices: IndexArray
    upper_indices: IndexArray
    upper_weights: FloatArray

    @classmethod
    def from_features(cls, features: MovingCellFeatures, location_indices: IndexArray) -> Self:
        """Bin the velocities of `features`, whose table locations are `location_indices` [cell]."""
        angles = np.arctan2(features.velocity_y, features.velocity_x)
        # Adding one revolution makes the coordinates positive, so that truncation rounds down.
        bin_coordinates = angles * np.float32(DIRECTION_BIN_COUNT / math.tau) + DIRECTION_BIN_COUNT
        lower_bins = bin_coordinates.astype(np.intp)
        offsets = location_indices * DIRECTION_BIN_COUNT
        return cls(
            lower_indices=offsets + lower_bins % DIRECTION_BIN_COUNT,
            upper_indices=offsets + (lower_bins + 1) % DIRECTION_BIN_COUNT,
            upper_weights=bin_coordinates - np.floor(bin_coordinates),
        )

    def interpolate_table(self, table: FloatArray) -> FloatArray:
        """Return every cell's value in `table` [location, direction bin], [cell]."""
        lower_values = table.take(self.lower_indices)
        upper_values = table.take(self.upper_indices)
        return lower_values * (1 - self.upper_weights) + upper_values * self.upper_weights

    def accumulate_values(self, values: FloatArray) -> NDArray[Any]:
        """Sum `values` [cell] into a table [location, direction bin]."""
        table_size = LOCATION_COUNT * DIRECTION_BIN_COUNT
        lower_sums = np.bincount(self.lower_indices, values * (1 - self.upper_weights), table_size)
        upper_sums = np.bincount(self.upper_indices, values * self.upper_weights, table_size)
        return (lower_sums + upper_sums).reshape(LOCATION_COUNT, DIRECTION_BIN_COUNT)


class Deviations(NamedTuple):
    """The deviations of the moving cells from the prior.

    Attributes:
        scores: [cue, cell], non-negative and approximately in standard deviations. The cues are speed, direction,
            place, rigidity and shape.
        speed_ratios: [cell]. The speed divided by the prior's speed for that location and direction.
    """

    scores: FloatArray
    speed_ratios: FloatArray


@dataclass(frozen=True, kw_only=True)
class Prior:
    """The statistics of normal motion. The field names are buffer names in `ScenePrior` checkpoints.

    Attributes:
        mean_speed: [location, direction bin]. Root mean square speed, in pixels per step.
        direction_probabilities: [location, direction bin]. The probabilities of a location sum to 1.
        occupancy: [location]. The amount of motion relative to its median over the moving cells, at most 1.
        mean_rigidity: [location].
        mean_log_edge_ratio: [location].
        stds: [3]. Scene-wide standard deviations of the speed ratio, the rigidity and the log edge ratio.
    """

    mean_speed: FloatArray
    direction_probabilities: FloatArray
    occupancy: FloatArray
    mean_rigidity: FloatArray
    mean_log_edge_ratio: FloatArray
    stds: FloatArray

    @classmethod
    def create_empty(cls) -> Self:
        """Return the prior of a scene without motion."""
        directional_shape = (LOCATION_COUNT, DIRECTION_BIN_COUNT)
        return cls(
            mean_speed=np.ones(directional_shape, np.float32),
            direction_probabilities=np.full(directional_shape, 1 / DIRECTION_BIN_COUNT, np.float32),
            occupancy=np.zeros(LOCATION_COUNT, np.float32),
            mean_rigidity=np.ones(LOCATION_COUNT, np.float32),
            mean_log_edge_ratio=np.zeros(LOCATION_COUNT, np.float32),
            stds=np.ones(len(MIN_STDS), np.float32),
        )

    @classmethod
    def from_features(cls, features: MovingCellFeatures, location_indices: IndexArray) -> Self:
        """Estimate the prior from the `features` of normal video and their table locations, [cell]."""
        if not len(location_indices):
            return cls.create_empty()
        weights = features.track_confidence
        speeds = np.hypot(features.velocity_x, features.velocity_y)
        direction_bins = DirectionBins.from_features(features, location_indices)
        mean_speed, direction_probabilities = _estimate_motion_tables(speeds, weights, direction_bins, location_indices)

        motion_density = _smooth_table(np.bincount(location_indices, weights, LOCATION_COUNT), OCCUPANCY_SIGMAS)
        occupancy = (motion_density / np.median(motion_density[location_indices])).clip(max=1)

        rigidity = _compute_rigidity(features)
        mean_rigidity = _estimate_local_mean(location_indices, rigidity, weights, APPEARANCE_SIGMAS)
        mean_log_edge_ratio = _estimate_local_mean(
            location_indices, features.log_edge_ratio, weights, APPEARANCE_SIGMAS
        )

        residuals = [
            speeds / direction_bins.interpolate_table(mean_speed) - 1,
            rigidity - mean_rigidity[location_indices],
            features.log_edge_ratio - mean_log_edge_ratio[location_indices],
        ]
        stds = [np.sqrt(np.cov(residual, aweights=weights, bias=True)) for residual in residuals]
        return cls(
            mean_speed=mean_speed.astype(np.float32),
            direction_probabilities=direction_probabilities.astype(np.float32),
            occupancy=occupancy.astype(np.float32),
            mean_rigidity=mean_rigidity,
            mean_log_edge_ratio=mean_log_edge_ratio,
            stds=np.maximum(stds, MIN_STDS).astype(np.float32),
        )

    def to_dict(self) -> dict[str, FloatArray]:
        """Return the tables by field name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def compute_deviation_scores(self, features: MovingCellFeatures, location_indices: IndexArray) -> Deviations:
        """Compare `features` with the statistics at their table locations, [cell]."""
        speed_ratio_std, rigidity_std, log_edge_ratio_std = self.stds
        direction_bins = DirectionBins.from_features(features, location_indices)
        speeds = np.hypot(features.velocity_x, features.velocity_y)
        speed_ratios = speeds / direction_bins.interpolate_table(self.mean_speed)
        probabilities = direction_bins.interpolate_table(self.direction_probabilities) + DIRECTION_PROBABILITY_FLOOR
        occupancy = self.occupancy[location_indices] + OCCUPANCY_FLOOR
        # The flow of a nearly static cell is unreliable, which attenuates its direction and place cues.
        direction_confidence = np.minimum(speed_ratios, 1)
        motion_confidence = np.minimum(2 * speed_ratios, 1)
        scores = [
            (speed_ratios - SPEED_RATIO_THRESHOLD) / speed_ratio_std,
            direction_confidence * np.log(DIRECTION_PROBABILITY_THRESHOLD / probabilities),
            motion_confidence * np.log(OCCUPANCY_THRESHOLD / occupancy),
            (_compute_rigidity(features) - self.mean_rigidity[location_indices]) / rigidity_std,
            (features.log_edge_ratio - self.mean_log_edge_ratio[location_indices]) / log_edge_ratio_std,
        ]
        return Deviations(scores=np.clip(scores, 0, MAX_DEVIATION_SCORES), speed_ratios=speed_ratios)


def _compute_rigidity(features: MovingCellFeatures) -> FloatArray:
    """Return a measure that is high for constant velocity (wheels) and low for oscillating velocity (gait), [cell]."""
    return -np.log(features.jitter + JITTER_FLOOR)


def _estimate_motion_tables(
    speeds: FloatArray, weights: FloatArray, direction_bins: DirectionBins, location_indices: IndexArray
) -> tuple[FloatArray, FloatArray]:
    """Return the root mean square speed and the direction probabilities, both [location, direction bin].

    The speed is the product of a speed for the location and a more strongly smoothed factor for the direction.
    """
    mean_square_speed = _estimate_local_mean(location_indices, speeds**2, weights, SPEED_SIGMAS)
    location_speed = np.sqrt(mean_square_speed).clip(min=MIN_MEAN_SPEED)
    speed_ratios = speeds / location_speed[location_indices]

    direction_confidence = weights * np.minimum(speed_ratios, 1) ** 2  # a nearly static cell has no direction
    counts = direction_bins.accumulate_values(direction_confidence) + 1e-9
    square_sums = direction_bins.accumulate_values(direction_confidence * speed_ratios**2) + 1e-9
    shrinkage_weight = _compute_shrinkage_weight(counts.sum(axis=1)) / DIRECTION_BIN_COUNT

    # The mean square speed ratio of the scene, of every direction, and of every direction and location.
    scene_mean = square_sums.sum() / counts.sum()
    direction_means = (square_sums.sum(axis=0) + SCENE_SHRINKAGE_RATIO * square_sums.sum()) / (
        counts.sum(axis=0) + SCENE_SHRINKAGE_RATIO * counts.sum()
    )
    local_means = _shrink_local_mean(square_sums, counts, DIRECTIONAL_SPEED_SIGMAS, direction_means, shrinkage_weight)
    mean_speed = location_speed[:, None] * np.sqrt(local_means / scene_mean)

    smoothed_counts = _smooth_table(counts, DIRECTION_SIGMAS) + shrinkage_weight
    return mean_speed, smoothed_counts / smoothed_counts.sum(axis=1, keepdims=True)


def _estimate_local_mean(
    location_indices: IndexArray, values: FloatArray, weights: FloatArray, sigma_levels: tuple[Sigmas, ...]
) -> FloatArray:
    """Return the weighted mean of `values` around every location, refined from coarse to fine, [location]."""
    counts = np.bincount(location_indices, weights, LOCATION_COUNT)
    sums = np.bincount(location_indices, weights * values, LOCATION_COUNT)
    shrinkage_weight = _compute_shrinkage_weight(counts)
    mean: Any = sums.sum() / counts.sum()  # a scalar, until the first level makes it an array
    for sigmas in sigma_levels:
        mean = _shrink_local_mean(sums, counts, sigmas, mean, shrinkage_weight)
    return np.asarray(mean, np.float32)


def _shrink_local_mean(
    sums: NDArray[Any], counts: NDArray[Any], sigmas: Sigmas, coarse_mean: NDArray[Any], shrinkage_weight: float
) -> NDArray[Any]:
    """Return the Gaussian-weighted mean, with `coarse_mean` as a pseudo-observation of `shrinkage_weight`."""
    numerator = _smooth_table(sums, sigmas) + shrinkage_weight * coarse_mean
    return numerator / (_smooth_table(counts, sigmas) + shrinkage_weight)


def _compute_shrinkage_weight(counts: NDArray[Any]) -> float:
    """Return `SHRINKAGE_RATIO` times the mean count of the locations with motion."""
    return SHRINKAGE_RATIO * float(counts[counts >= 1e-6 * counts.max()].mean())


def _smooth_table(table: NDArray[Any], sigmas: Sigmas) -> NDArray[Any]:
    """Apply a zero-padded Gaussian filter over the locations of `table` [location, ...]."""
    smoothed = cv2.GaussianBlur(
        table.reshape(ROW_COUNT, COLUMN_COUNT, -1),
        (0, 0),
        sigmaX=sigmas.x * COLUMN_COUNT,
        sigmaY=sigmas.y * ROW_COUNT,
        borderType=cv2.BORDER_CONSTANT,
    )
    return smoothed.reshape(table.shape)
