"""Baselines that predict from label frequencies and ignore the pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vadbench.datamodules.types import BEHAVIOURS, EMOTIONS, UNLABELED, CrowdVideo
from vadbench.errors import InvalidValueError
from vadbench.lightning_modules.classifier import Chunk, Classifier


class MajorityClass(Classifier):
    """Predicts the class distribution of the training frames for every frame."""

    uses_gpu = False
    counts: Tensor  # [emotion, behavior]; the last row, at index UNLABELED, counts the frames without an emotion

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("counts", torch.ones(len(EMOTIONS) + 1, len(BEHAVIOURS)))

    def calibrate(self, videos: Sequence[CrowdVideo]) -> None:
        """Count the labeled frames by emotion and behavior."""
        counts = np.zeros(self.counts.shape, np.float32)
        for video in videos:
            assert video.behaviors is not None
            labeled_mask = video.behaviors != UNLABELED
            emotions = UNLABELED if video.emotions is None else video.emotions[labeled_mask]
            np.add.at(counts, (emotions, video.behaviors[labeled_mask]), 1)
        if not counts.any():
            raise InvalidValueError("the training videos have no labeled frame")
        self.counts.copy_(torch.from_numpy(counts))

    def classify_chunk(self, chunk: Chunk, fps: float, state: Any) -> tuple[Tensor, None]:
        return self._compute_class_prior().repeat(chunk.length, 1), None

    def _compute_class_prior(self) -> Tensor:
        return self.counts.sum(dim=0) / self.counts.sum()


class EmotionLookup(MajorityClass):
    """Predicts the class distribution of the training frames that have the frame's annotated emotion."""

    needs_emotions = True
    protocols = ("paper",)

    def classify_chunk(self, chunk: Chunk, fps: float, state: Any) -> tuple[Tensor, None]:
        emotions = torch.tensor(chunk.emotions, device=self.device)
        # The prior is a pseudocount, which defines the distribution of an emotion without training frames.
        counts = self.counts[emotions] + self._compute_class_prior()
        return counts / counts.sum(dim=1, keepdim=True), None
