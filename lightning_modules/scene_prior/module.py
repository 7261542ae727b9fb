"""The scene-prior method: fitting the prior, and scoring a stream against it."""

import copy
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, validate_call
from torch import Tensor

from vadbench.datamodules.types import Video
from vadbench.errors import InvalidValueError
from vadbench.lightning_modules.components.tensor_ops import to_gray, to_gray_array
from vadbench.lightning_modules.execution import Execution
from vadbench.lightning_modules.method import MAX_LOOKAHEAD, AnomalyMethod
from vadbench.lightning_modules.scene_prior.flow import FloatArray
from vadbench.lightning_modules.scene_prior.prior import Prior, compute_location_indices
from vadbench.lightning_modules.scene_prior.sampling import SamplingConfig, estimate_sampling_config
from vadbench.lightning_modules.scene_prior.scoring import (
    ALL_CUES,
    CHANGE_REASON,
    Cue,
    StepScorer,
    StepScores,
    pool_cells,
)
from vadbench.lightning_modules.scene_prior.tracking import FlowTracker, MovingCellFeatures
from vadbench.lightning_modules.stream import Scores
from vadbench.progress import track_progress

TRACK_LAG_STEPS = 2  # the delay of a track's running means, which scoring compensates with lookahead
MAX_TRAINING_CELL_COUNT = 3_000_000  # in expectation; steps with too many moving cells are subsampled
# The change threshold is a multiple of a quantile of the training steps' peak unmatched change.
CHANGE_QUANTILE = 0.995
CHANGE_THRESHOLD_FACTOR = 1.25
MIN_CHANGE_THRESHOLD = 10  # gray levels


class FrameOutput(NamedTuple):
    """The anomaly map of one frame, [rows, columns], and the reason for its peak."""

    anomaly_map: FloatArray
    reason: str


@dataclass
class ScenePriorStreamState:
    """The state of one video's stream."""

    tracker: FlowTracker
    scorer: StepScorer
    recent_steps: deque[StepScores] = field(default_factory=lambda: deque(maxlen=TRACK_LAG_STEPS + 1))
    received_frame_count: int = 0
    scored_frame_count: int = 0

    def emit_next_frame(self) -> FrameOutput:
        """Score the oldest pending frame, with the newest track map and the change map of the frame's own step."""
        frame_index = self.scored_frame_count
        self.scored_frame_count += 1
        config = self.tracker.config
        if not self.recent_steps:
            return FrameOutput(anomaly_map=np.zeros(config.grid_shape, np.float32), reason="")
        newest_step = self.recent_steps[-1]
        later_step_count = self.tracker.step_count - max(frame_index // config.frame_stride, 1)
        change_map = self.recent_steps[-1 - later_step_count].change_map
        if change_map is None:
            return FrameOutput(anomaly_map=newest_step.track_map, reason=newest_step.track_reason)
        reason = CHANGE_REASON if change_map.max() > newest_step.track_map.max() else newest_step.track_reason
        return FrameOutput(anomaly_map=np.maximum(newest_step.track_map, change_map), reason=reason)


class ScenePrior(AnomalyMethod):
    """Scores optical-flow tracks by their deviation from per-location statistics of normal motion.

    The resolution, frame stride and thresholds are estimated from the training videos, so the defaults apply to any
    scene. See docs/methods/scene-prior.md.

    Args:
        cues: The cues that contribute to the score: any of `speed`, `direction`, `place`, `rigidity`, `shape` and
            `change`.
        velocity_time_constant: Averaging time of a track's velocity, in seconds. 0 disables averaging.
        appearance_time_constant: Averaging time of a track's rigidity and shape, in seconds. 0 disables averaging.
    """

    lookahead = MAX_LOOKAHEAD
    models_one_scene = True
    uses_color = False
    uses_gpu = False
    min_alarm_threshold = 1.2
    scoring_settings = ("cues",)
    sampling_values: Tensor  # `SamplingConfig.to_values()`, or zeros before fitting
    change_threshold: Tensor  # gray levels

    @validate_call
    def __init__(
        self,
        cues: Annotated[list[Cue], Field(min_length=1)] = list(ALL_CUES),  # noqa: B006
        velocity_time_constant: NonNegativeFloat = 0.3,
        appearance_time_constant: NonNegativeFloat = 1.0,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.register_buffer("sampling_values", torch.zeros(6, dtype=torch.float64))
        self.register_buffer("change_threshold", torch.zeros(()))
        for name, table in Prior.create_empty().to_dict().items():
            self.register_buffer(name, torch.tensor(table))
        self.frame_rate_ratio = 1.0

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Keep `sampling_values` on the CPU when the module moves: only Python reads it, and MPS has no float64."""
        sampling_values = self.sampling_values
        self._buffers["sampling_values"] = None
        try:
            return super()._apply(fn, recurse)
        finally:
            self._buffers["sampling_values"] = sampling_values

    @property
    def sampling_config(self) -> SamplingConfig:
        """The sampling that was estimated from the training videos."""
        config = SamplingConfig.from_values(self.sampling_values.tolist())
        if config.frame_stride == 0:
            raise InvalidValueError("scene-prior must be fitted before scoring")
        return config

    def adapt_to_frame_rate(self, ratio: float) -> Self | None:
        """Return a shallow copy for `ratio` times the training frame rate, or None if `ratio` is out of range."""
        if self.sampling_config.adapt_to_frame_rate(ratio) is None:
            return None
        adapted_method = copy.copy(self)
        adapted_method.frame_rate_ratio = ratio
        return adapted_method

    def create_optimized_execution(self) -> Execution:
        return replace(super().create_optimized_execution(), bfloat16=False, chunk=16)

    def calibrate(self, videos: Sequence[Video]) -> None:
        """Estimate the sampling, the prior and the change threshold."""
        config = estimate_sampling_config(videos)
        self.frames_per_batch = sum(len(video) for video in videos)
        max_cells_per_step = max(MAX_TRAINING_CELL_COUNT * config.frame_stride // self.frames_per_batch, 1)
        features, peak_changes = self._track_videos(videos, config, max_cells_per_step)

        location_indices = compute_location_indices(config.grid_shape)[features.cell_indices]
        for name, table in Prior.from_features(features, location_indices).to_dict().items():
            self.get_buffer(name).copy_(torch.from_numpy(table))
        self.sampling_values.copy_(torch.tensor(config.to_values(), dtype=torch.float64))
        change_threshold = CHANGE_THRESHOLD_FACTOR * float(np.quantile(peak_changes, CHANGE_QUANTILE))
        self.change_threshold.fill_(max(change_threshold, MIN_CHANGE_THRESHOLD))

    def score_frames(self, frames: Tensor, state: ScenePriorStreamState | None) -> tuple[Scores, ScenePriorStreamState]:
        """Track `frames` (uint8 [time, height, width, channels]) and score with a delay of `TRACK_LAG_STEPS`."""
        if state is None:
            state = self._create_stream_state()
        frame_stride = state.tracker.config.frame_stride
        outputs = []
        for frame in to_gray(frames).cpu().numpy():
            if state.received_frame_count % frame_stride == 0:
                # The tracker retains the frame, and the caller may reuse the buffer behind `frames`.
                step = state.tracker.push_frame(frame.copy())
                if step is not None:
                    state.recent_steps.append(state.scorer.score_step(step))
            state.received_frame_count += 1
            if state.received_frame_count > TRACK_LAG_STEPS * frame_stride:
                outputs.append(state.emit_next_frame())
        return _stack_outputs(outputs), state

    def flush_scores(self, state: ScenePriorStreamState) -> Scores:
        """Score the frames that are pending at the end of the video."""
        pending_frame_count = state.received_frame_count - state.scored_frame_count
        return _stack_outputs([state.emit_next_frame() for _ in range(pending_frame_count)])

    def _create_tracker(self, config: SamplingConfig) -> FlowTracker:
        return FlowTracker(config, self.hparams.velocity_time_constant, self.hparams.appearance_time_constant)

    def _create_stream_state(self) -> ScenePriorStreamState:
        config = self.sampling_config.adapt_to_frame_rate(self.frame_rate_ratio)
        if config is None:
            config = self.sampling_config
        prior = Prior(**{table.name: self.get_buffer(table.name).cpu().numpy() for table in fields(Prior)})
        scorer = StepScorer(prior, config, self.hparams.cues, float(self.change_threshold))
        return ScenePriorStreamState(tracker=self._create_tracker(config), scorer=scorer)

    def _track_videos(
        self, videos: Sequence[Video], config: SamplingConfig, max_cells_per_step: int
    ) -> tuple[MovingCellFeatures, list[float]]:
        """Return a random subset of the moving cells, and the peak of every step's pooled unmatched change."""
        rng = np.random.default_rng(0)
        # The initial elements cover videos that are too short for a step.
        feature_matrices = [np.empty((len(MovingCellFeatures._fields), 0), np.float32)]
        peak_changes = [0.0]
        for video in track_progress(videos, "Tracking", "videos"):
            tracker = self._create_tracker(config)
            for frame_index in range(0, len(video), config.frame_stride):
                step = tracker.push_frame(to_gray_array(video.frames[frame_index : frame_index + 1])[0])
                if step is None:
                    continue
                cell_count = len(step.features.cell_indices)
                keep_mask = rng.random(cell_count) * cell_count < max_cells_per_step
                feature_matrices.append(np.array(step.features, np.float32)[:, keep_mask])
                peak_changes.append(float(pool_cells(step.unmatched_change).max()))
        cell_indices, *float_features = np.concatenate(feature_matrices, axis=1)
        return MovingCellFeatures(cell_indices.astype(np.intp), *float_features), peak_changes


def _stack_outputs(outputs: list[FrameOutput]) -> Scores:
    """Return the maps, their peaks as the frame scores, and the reasons."""
    if not outputs:
        return Scores.concatenate([])
    maps = np.stack([output.anomaly_map for output in outputs])
    return Scores(
        frames=torch.from_numpy(maps.max(axis=(1, 2))),
        maps=torch.from_numpy(maps),
        reasons=[output.reason for output in outputs],
    )
