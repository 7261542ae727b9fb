"""The base class of methods that score spatio-temporal patches."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vadbench.datamodules.types import Video
from vadbench.errors import InvalidValueError
from vadbench.lightning_modules.components.patch_sampling.maps import ScoreMapSmoother
from vadbench.lightning_modules.components.patch_sampling.sampler import Patches, PatchSampler
from vadbench.lightning_modules.execution import Execution
from vadbench.lightning_modules.method import AnomalyMethod
from vadbench.lightning_modules.stream import Scores
from vadbench.progress import track_progress

CHUNK_FRAME_COUNT = 32


@dataclass
class PatchStreamState:
    """The state of one video's stream."""

    sampler: PatchSampler
    smoother: ScoreMapSmoother
    online_state: Any = None  # what the method has learned from this video


class PatchMethod(AnomalyMethod):
    """Scores the patches of every frame, smooths the scores into an anomaly map, and scores the frame by its peak.

    Args:
        patch_frame_count: Number of consecutive frames in a patch.
        smoothing: Spatial standard deviation of the smoothing, as a fraction of the frame height.
        smoothing_frames: Number of frames on each side that contribute to a map.
        smoothing_pseudocount: Weight of a zero score in the smoothed mean, in patches per frame.
    """

    uses_color = False

    def __init__(
        self, patch_frame_count: int, smoothing: float, smoothing_frames: int, smoothing_pseudocount: float
    ) -> None:
        super().__init__()
        self.history = (patch_frame_count - 1) // 2
        self.lookahead = patch_frame_count // 2 + smoothing_frames
        self.smoothing = smoothing
        self.smoothing_frames = smoothing_frames
        self.smoothing_pseudocount = smoothing_pseudocount
        self.validate_latency()

    def create_optimized_execution(self) -> Execution:
        return replace(super().create_optimized_execution(), chunk=CHUNK_FRAME_COUNT)

    @abstractmethod
    def create_sampler(self) -> PatchSampler:
        """Return a new sampler for one video."""

    @abstractmethod
    def score_samples(self, patches_by_frame: list[Patches], online_state: Any) -> tuple[Sequence[Tensor], Any]:
        """Score the patches of consecutive frames.

        Args:
            patches_by_frame: The patches of every frame. A frame may have none.
            online_state: The state that the previous call returned, or None at the start of a video.

        Returns:
            The scores [patch] of every frame, and the updated online state.
        """

    def score_frames(self, frames: Tensor, state: PatchStreamState | None) -> tuple[Scores, PatchStreamState]:
        """Sample and score `frames` (uint8 [time, height, width, channels]), and return the completed maps."""
        if state is None:
            _, height, width, _ = frames.shape
            sigmas = (self.smoothing, self.smoothing * height / width)
            smoother = ScoreMapSmoother(sigmas, self.smoothing_frames, self.smoothing_pseudocount, self.device)
            state = PatchStreamState(sampler=self.create_sampler(), smoother=smoother)
        patches_by_frame = [patches.to(self.device) for patches in state.sampler.push_frames(frames)]
        maps = []
        if patches_by_frame:
            scores_by_frame, state.online_state = self.score_samples(patches_by_frame, state.online_state)
            for patches, scores in zip(patches_by_frame, scores_by_frame, strict=True):
                maps += state.smoother.push_scores(scores.float(), patches.positions)
        return _stack_maps(maps), state

    def flush_scores(self, state: PatchStreamState) -> Scores:
        """Score the frames that are pending at the end of the video."""
        sampler = state.sampler
        unsampled_frame_count = min(sampler.patch_frame_count // 2, sampler.received_frame_count - self.history)
        return _stack_maps(state.smoother.flush_maps(unsampled_frame_count))

    def sample_training_patches(self, videos: Sequence[Video], frame_count: int) -> list[Patches]:
        """Return the patches of about `frame_count` evenly spaced frames, omitting frames without patches.

        Raises:
            InvalidValueError: If no frame has a patch.
        """
        frame_stride = max(round(sum(len(video) for video in videos) / frame_count), 1)
        patches_by_frame = []
        for video in track_progress(videos, "Sampling", "videos"):
            sampler = self.create_sampler()
            for start in range(0, len(video), CHUNK_FRAME_COUNT):
                # With torch.tensor, glibc would not reuse the aligned allocations between the retained patches.
                frames = torch.from_numpy(np.array(video.frames[start : start + CHUNK_FRAME_COUNT]))
                patches_by_frame += [patches for patches in sampler.push_frames(frames, frame_stride) if patches.size]
        if not patches_by_frame:
            raise InvalidValueError("no patches were sampled: the training videos contain no motion or are too short")
        return patches_by_frame


def _stack_maps(maps: list[Tensor]) -> Scores:
    """Return the maps, and their peaks as the frame scores."""
    if not maps:
        return Scores.concatenate([])
    stacked_maps = torch.stack(maps)
    return Scores(frames=stacked_maps.amax(dim=(1, 2)), maps=stacked_maps)
