"""The combination of the cues into the anomaly maps of a step, and the reason for the peak."""

import math
from collections.abc import Collection
from typing import Literal, NamedTuple, get_args

import cv2
import numpy as np

from vadbench.lightning_modules.scene_prior.flow import FloatArray, IndexArray
from vadbench.lightning_modules.scene_prior.prior import Deviations, Prior, compute_location_indices
from vadbench.lightning_modules.scene_prior.sampling import SamplingConfig
from vadbench.lightning_modules.scene_prior.tracking import MovingCellFeatures, TrackerStep

type Cue = Literal["speed", "direction", "place", "rigidity", "shape", "change"]
ALL_CUES: tuple[Cue, ...] = get_args(Cue.__value__)  # `get_args` of the alias itself is empty


class TrackCue(NamedTuple):
    """A cue that is computed from tracks, with the weight of its squared deviation score."""

    name: Cue
    weight: float
    reason_template: str


# In the order of `Deviations.scores`.
TRACK_CUES = (
    TrackCue(name="speed", weight=1, reason_template="{speed_ratio:.1f} times the usual speed here"),
    TrackCue(name="direction", weight=1.5, reason_template="moving {direction}, which is rare here"),
    TrackCue(name="place", weight=1, reason_template="motion where there is seldom any"),
    TrackCue(name="rigidity", weight=0.8, reason_template="smoother motion than is usual here"),
    TrackCue(name="shape", weight=0.8, reason_template="a wider or lower shape than is usual here"),
)
DIRECTION_NAMES = ("right", "down", "left", "up")
CHANGE_REASON = "a sudden change, too fast to follow"
CHANGE_WEIGHT = 3

# A cell's score is softplus(combined deviation - SCORE_OFFSET), so smaller deviations contribute almost nothing.
SCORE_OFFSET = 1.5
SOFTPLUS_BETA = 4
POOLING_SIGMA = 1.5  # cells
POOLING_KERNEL_SIZE = 9  # cells
MAX_SQUARED_DISTANCE = 100  # cells², which keeps the Gaussian weights from underflowing


class StepScores(NamedTuple):
    """The anomaly maps of one step.

    Attributes:
        track_map: [rows, columns], from the track cues.
        track_reason: The reason for the peak of `track_map`. Empty if no cell moves.
        change_map: [rows, columns], from the `change` cue. None if no cell exceeds the change threshold.
    """

    track_map: FloatArray
    track_reason: str
    change_map: FloatArray | None


class StepScorer:
    """Scores the tracker's steps against a prior.

    Args:
        prior: The statistics of normal motion.
        config: The sampling of the scored video.
        cues: The enabled cues.
        change_threshold: The pooled unmatched change above which the `change` cue is positive, in gray levels, at
            the step duration of the training videos.
    """

    def __init__(self, prior: Prior, config: SamplingConfig, cues: Collection[Cue], change_threshold: float) -> None:
        self._prior = prior
        self._grid_shape = config.grid_shape
        self._location_indices = compute_location_indices(config.grid_shape)
        self._cue_weights = np.array([cue.weight if cue.name in cues else 0 for cue in TRACK_CUES], np.float32)
        self._use_change_cue = "change" in cues
        # Longer steps leave more change unmatched.
        self._change_threshold = change_threshold / min(config.velocity_scale, 1)

    def score_step(self, step: TrackerStep) -> StepScores:
        """Return the anomaly maps of `step`."""
        track_map, track_reason = self._score_tracks(step.features)
        change_map = self._score_unmatched_change(step.unmatched_change)
        return StepScores(track_map=track_map, track_reason=track_reason, change_map=change_map)

    def _score_tracks(self, features: MovingCellFeatures) -> tuple[FloatArray, str]:
        """Return the map of the track cues and the reason for its peak."""
        track_map: FloatArray = np.zeros(self._grid_shape, np.float32)
        cell_indices = features.cell_indices
        if not len(cell_indices):
            return track_map, ""
        deviations = self._prior.compute_deviation_scores(features, self._location_indices[cell_indices])
        combined_deviations = np.sqrt(self._cue_weights @ deviations.scores**2)
        softplus_scores = np.logaddexp(0, SOFTPLUS_BETA * (combined_deviations - SCORE_OFFSET)) / SOFTPLUS_BETA
        cell_scores = softplus_scores * features.track_confidence**2
        track_map.ravel()[cell_indices] = cell_scores
        track_map = pool_cells(track_map)
        peak_weights = _compute_pooling_weights(cell_indices, int(track_map.argmax()), self._grid_shape[1])
        return track_map, self._format_reason(features, deviations, cell_scores * peak_weights + 1e-30)

    def _format_reason(self, features: MovingCellFeatures, deviations: Deviations, contributions: FloatArray) -> str:
        """Describe the dominant cue, with the cells weighted by their `contributions` [cell] to the peak."""
        cue_index = int((deviations.scores**2 @ contributions * self._cue_weights).argmax())
        angle = math.atan2(features.velocity_y @ contributions, features.velocity_x @ contributions)
        direction_index = round(angle / math.tau * len(DIRECTION_NAMES)) % len(DIRECTION_NAMES)
        return TRACK_CUES[cue_index].reason_template.format(
            speed_ratio=deviations.speed_ratios @ contributions / contributions.sum(),
            direction=DIRECTION_NAMES[direction_index],
        )

    def _score_unmatched_change(self, unmatched_change: FloatArray) -> FloatArray | None:
        # Pooling cannot increase the maximum, so the first comparison skips it in most steps.
        if not self._use_change_cue or unmatched_change.max() <= self._change_threshold:
            return None
        pooled_change = pool_cells(unmatched_change)
        if pooled_change.max() <= self._change_threshold:
            return None
        return CHANGE_WEIGHT * np.log(np.maximum(pooled_change / self._change_threshold, 1))


def pool_cells(cell_values: FloatArray) -> FloatArray:
    """Smooth `cell_values` [rows, columns] with a Gaussian of `POOLING_SIGMA` cells."""
    kernel_shape = (POOLING_KERNEL_SIZE, POOLING_KERNEL_SIZE)
    return np.asarray(cv2.GaussianBlur(cell_values, kernel_shape, POOLING_SIGMA), np.float32)


def _compute_pooling_weights(cell_indices: IndexArray, center_index: int, column_count: int) -> FloatArray:
    """Return the unnormalized weight of every cell in the pooled value at `center_index`, [cell]."""
    rows, columns = np.divmod(cell_indices, column_count)
    center_row, center_column = divmod(center_index, column_count)
    squared_distances = (rows - center_row) ** 2 + (columns - center_column) ** 2
    return np.exp(np.minimum(squared_distances, MAX_SQUARED_DISTANCE).astype(np.float32) / (-2 * POOLING_SIGMA**2))
