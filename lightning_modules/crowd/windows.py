"""Windows of per-frame features, and their sampling for training."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vadbench.datamodules.types import UNLABELED
from vadbench.errors import InvalidValueError

PAPER_WINDOW_SECONDS = 2.14  # the 64 frames of section 3.1, at MED's frame rate


class Windows(NamedTuple):
    """A batch of windows. The last timestep of a window is the frame to classify."""

    features: Tensor  # [window, timestep, ...]
    emotions: Tensor  # [window, timestep]; UNLABELED without an annotation
    behaviors: Tensor | None = None  # [window], in training only


class LabeledWindows:
    """The windows of the training videos whose last frame has a behavior label.

    Args:
        features: [frame, ...], concatenated over the videos.
        emotions: [frame], class indices or `UNLABELED`.
        behaviors: [frame], class indices or `UNLABELED`.
        frame_indices: [window, timestep], indices into the other arguments.
    """

    def __init__(self, features: Tensor, emotions: Tensor, behaviors: Tensor, frame_indices: Tensor) -> None:
        self.frame_features = features
        self.frame_emotions = emotions
        self.frame_indices = frame_indices[behaviors[frame_indices[:, -1]] != UNLABELED]
        self.behaviors = behaviors[self.frame_indices[:, -1]]  # [window]
        if len(self) == 0:
            raise InvalidValueError("the training videos have no labeled frame")

    def __len__(self) -> int:
        return len(self.frame_indices)

    def select(self, window_indices: Tensor | NDArray[np.intp] | list[int]) -> Windows:
        """Return the windows at `window_indices` as a batch."""
        frame_indices = self.frame_indices[window_indices]
        return Windows(
            features=self.frame_features[frame_indices],
            emotions=self.frame_emotions[frame_indices],
            behaviors=self.behaviors[window_indices],
        )

    def select_evenly_spaced(self, max_count: int) -> Windows:
        """Return a batch of at most `max_count` windows, at evenly spaced indices."""
        return self.select(torch.linspace(0, len(self) - 1, min(max_count, len(self))).round().long())


class RandomWindowBatches:
    """A sequence of batches, sampled with replacement. A batch depends only on `seed`, the epoch and its index.

    Args:
        windows: The population.
        batch_count: Length of the sequence.
        batch_size: Windows per batch.
        balance: A window's weight is the size of its class to the power of `-balance`, so 0 samples windows uniformly
            and 1 samples classes uniformly.
        seed: Random seed.
    """

    def __init__(self, windows: LabeledWindows, batch_count: int, batch_size: int, balance: float, seed: int) -> None:
        self._windows = windows
        self._batch_count = batch_count
        self._batch_size = batch_size
        self._seed = seed
        self._epoch = 0
        class_sizes = np.bincount(windows.behaviors)
        self._cumulative_weights = np.cumsum(class_sizes[windows.behaviors] ** -float(balance))

    def set_epoch(self, epoch: int) -> None:
        """Select the batches of the zero-based `epoch`."""
        self._epoch = epoch

    def __len__(self) -> int:
        return self._batch_count

    def __getitem__(self, batch_index: int) -> Windows:
        if batch_index >= self._batch_count:
            raise IndexError(batch_index)
        rng = np.random.default_rng([self._seed, self._epoch * self._batch_count + batch_index])
        samples = rng.random(self._batch_size) * self._cumulative_weights[-1]
        return self._windows.select(self._cumulative_weights.searchsorted(samples))
