"""Random training clips, with crop positions biased toward motion."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vadbench.datamodules.types import Frames, Video
from vadbench.errors import InvalidValueError

MOTION_GRID_SIZE = (32, 24)  # columns, rows
UNIFORM_SAMPLING_WEIGHT = 0.1  # of the uniform distribution in the mixture, where the motion distribution has 1
MAX_CENTER_JITTER = 0.25  # as a fraction of the crop size


class Clips(NamedTuple):
    """A batch of clips.

    Attributes:
        frames: uint8 [time, clip, height, width, channels].
        boxes: The top, left, bottom and right of each crop as fractions of the frame size, [clip, 4].
    """

    frames: Tensor
    boxes: Tensor


class ClipBatches:
    """A deterministic sequence of batches of random clips, for `Method.training_batches`.

    Args:
        videos: The training videos, all of one frame shape. Those with fewer than `length` frames are ignored.
        steps: The number of batches.
        batch_size: The number of clips in a batch.
        length: The number of frames in a clip, at least 2.
        crop: The side length of a square crop as a fraction of the frame height, or None for whole frames.
        seed: The seed that, together with the epoch and the step index, determines a batch.
    """

    def __init__(
        self,
        videos: Sequence[Video],
        *,
        steps: int,
        batch_size: int,
        length: int,
        crop: float | None,
        seed: int,
    ) -> None:
        self.videos = [video.frames for video in videos if len(video) >= length]
        if not self.videos:
            raise InvalidValueError(f"training needs a video of at least {length} frames")
        frame_shapes = {frames.shape[1:] for frames in self.videos}
        if len(frame_shapes) > 1:
            raise InvalidValueError(
                f"the training videos differ in frame size or channel count: {sorted(frame_shapes)}"
            )
        clip_counts = np.array([len(frames) - length + 1 for frames in self.videos])
        self.video_probabilities = clip_counts / clip_counts.sum()
        self.frame_size = np.array(self.videos[0].shape[1:3])
        self.crop_size = self.frame_size if crop is None else self.frame_size.clip(max=round(crop * self.frame_size[0]))
        self.step_count = steps
        self.batch_size = batch_size
        self.clip_length = length
        self.seed = seed
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Select the epoch. Each has other batches."""
        self.epoch = epoch

    def __len__(self) -> int:
        return self.step_count

    def __getitem__(self, step: int) -> Clips:
        if step >= self.step_count:
            raise IndexError(step)
        rng = np.random.default_rng([self.seed, self.epoch * self.step_count + step])
        crop_height, crop_width = self.crop_size
        clips = []
        boxes = []
        for video_index in rng.choice(len(self.videos), self.batch_size, p=self.video_probabilities):
            video = self.videos[video_index]
            start_index = rng.integers(len(video) - self.clip_length + 1)
            frames = video[start_index : start_index + self.clip_length]
            origin = self._sample_crop_origin(frames, rng)
            top, left = origin
            clips.append(frames[:, top : top + crop_height, left : left + crop_width])
            boxes.append(np.append(origin / self.frame_size, (origin + self.crop_size) / self.frame_size))
        return Clips(
            frames=torch.from_numpy(np.stack(clips, axis=1)), boxes=torch.tensor(np.array(boxes), dtype=torch.float32)
        )

    def _sample_crop_origin(self, frames: Frames, rng: np.random.Generator) -> NDArray[np.int64]:
        """Return the top and left of a crop, in pixels."""
        # Only the first two frames are used, so that the position leaks nothing about the frame to predict.
        difference = np.subtract(frames[1, ::2, ::2, 0], frames[0, ::2, ::2, 0], dtype=np.float32)
        motion = cv2.resize(difference * difference, MOTION_GRID_SIZE, interpolation=cv2.INTER_AREA).astype(np.float64)
        weights = (motion + UNIFORM_SAMPLING_WEIGHT * motion.mean() + 1e-6).ravel()
        cell_index = rng.choice(weights.size, p=weights / weights.sum())
        cell_position = np.array(np.unravel_index(cell_index, motion.shape))
        jitter = rng.uniform(-MAX_CENTER_JITTER, MAX_CENTER_JITTER, 2) * self.crop_size
        center = (cell_position + 0.5) / motion.shape * self.frame_size + jitter
        return np.clip(center - self.crop_size / 2, 0, self.frame_size - self.crop_size).astype(int)
