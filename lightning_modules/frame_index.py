"""Controls that see only the elapsed time, and neither the pixels nor the video's length."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from vadbench.datamodules.types import BEHAVIOURS, UNLABELED, CrowdVideo
from vadbench.errors import InvalidValueError
from vadbench.lightning_modules.classifier import Chunk, Classifier
from vadbench.lightning_modules.method import AnomalyMethod
from vadbench.lightning_modules.stream import Scores

TIME_BIN_COUNT = 20


class FrameIndex(AnomalyMethod):
    """Scores a frame by its index in the video."""

    uses_gpu = False
    first_index: Tensor

    def __init__(self) -> None:
        super().__init__()
        # A buffer, because Lightning warns about a checkpoint without any tensor.
        self.register_buffer("first_index", torch.tensor(0))

    def score_frames(self, frames: Tensor, next_index: Tensor | None) -> tuple[Scores, Tensor]:
        start_index = self.first_index if next_index is None else next_index
        indices = start_index + torch.arange(len(frames), device=self.device)
        return Scores(frames=indices.float()), start_index + len(frames)


class FrameIndexClassifier(Classifier):
    """Predicts the class distribution of the training frames with a similar elapsed time."""

    uses_gpu = False
    bin_edges_seconds: Tensor  # [bin - 1]; the first and last bins are unbounded
    probabilities: Tensor  # [bin, class]

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("bin_edges_seconds", torch.zeros(TIME_BIN_COUNT - 1))
        self.register_buffer("probabilities", torch.full((TIME_BIN_COUNT, len(BEHAVIOURS)), 1 / len(BEHAVIOURS)))

    def calibrate(self, videos: Sequence[CrowdVideo]) -> None:
        """Divide the labeled frames into bins at quantiles of their elapsed time, and count each bin's classes."""
        video_times = []
        video_labels = []
        for video in videos:
            assert video.behaviors is not None
            labeled_indices = np.flatnonzero(video.behaviors != UNLABELED)
            video_times.append((labeled_indices / video.fps).astype(np.float32))
            video_labels.append(video.behaviors[labeled_indices])
        if not any(map(len, video_times)):
            raise InvalidValueError("the training videos have no labeled frame")
        times = np.concatenate(video_times)
        edges = np.quantile(times, np.arange(1, TIME_BIN_COUNT) / TIME_BIN_COUNT, method="lower")
        counts = np.zeros(self.probabilities.shape)
        np.add.at(counts, (edges.searchsorted(times, side="right"), np.concatenate(video_labels)), 1)
        counts += counts.sum(axis=0) / counts.sum()  # the prior is a pseudocount, which defines an empty bin
        self.bin_edges_seconds.copy_(torch.from_numpy(edges))
        self.probabilities.copy_(torch.from_numpy(counts / counts.sum(axis=1, keepdims=True)))

    def classify_chunk(self, chunk: Chunk, fps: float, next_index: np.int64 | None) -> tuple[Tensor, np.int64]:
        indices = (next_index or 0) + np.arange(chunk.length)
        times = torch.tensor(indices / fps, dtype=torch.float32, device=self.device)
        return self.probabilities[torch.bucketize(times, self.bin_edges_seconds, right=True)], indices[-1] + 1
