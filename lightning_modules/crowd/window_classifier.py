"""The base class of classifiers that extract features once per frame and classify a sliding window of them."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional
from torchmetrics.functional.classification import multiclass_accuracy

from vadbench.datamodules.types import BEHAVIOURS, UNLABELED, CrowdVideo
from vadbench.errors import InvalidValueError
from vadbench.lightning_modules.classifier import Chunk, Classifier
from vadbench.lightning_modules.code_identity import compute_code_digest
from vadbench.lightning_modules.crowd.windows import LabeledWindows, Windows
from vadbench.lightning_modules.execution import get_device_key
from vadbench.progress import track_progress

# Called with the chunks of one video in order. Returns their features, [frame, ...].
type FeatureExtractor = Callable[[Chunk], NDArray[Any]]


@dataclass
class WindowStreamState:
    """One video's feature extractor, and the past frames that later windows include."""

    feature_extractor: FeatureExtractor
    features: Tensor | None = None  # [frame, ...]
    emotions: Tensor | None = None  # [frame]


class WindowClassifier(Classifier):
    """Classifies each frame from the window that ends at it. The start of a video is padded with its first frame.

    Args:
        window_seconds: Duration of a window, in seconds.
        timestep_count: Number of evenly spaced timesteps in a window. Each takes the nearest frame.
    """

    def __init__(self, window_seconds: float, timestep_count: int) -> None:
        super().__init__()
        self.window_seconds = window_seconds
        self.timestep_count = timestep_count

    @abstractmethod
    def create_feature_extractor(self, fps: float) -> FeatureExtractor:
        """Return a new feature extractor for one video. Its output is cached, so it must have no trained parameter."""

    @abstractmethod
    def classify_windows(self, windows: Windows) -> Tensor:
        """Return the class probabilities, [window, class]."""

    def get_feature_cache_key(self, video: CrowdVideo) -> Any:
        """Return everything that the features of `video` depend on, besides its pixels, its frame rate and the code.

        The default is all hyperparameters and the device. A narrower key lets more runs share the cache entry.
        """
        return [repr(sorted(self.hparams.items())), get_device_key(self.device)]

    def classify_chunk(
        self, chunk: Chunk, fps: float, state: WindowStreamState | None
    ) -> tuple[Tensor, WindowStreamState]:
        if state is None:
            state = WindowStreamState(self.create_feature_extractor(fps))
        features = torch.tensor(state.feature_extractor(chunk))
        emotions = _create_emotion_tensor(chunk.emotions, chunk.length)
        if state.features is not None and state.emotions is not None:
            features = torch.cat([state.features, features])
            emotions = torch.cat([state.emotions, emotions])
        frame_indices = self._compute_window_indices(len(features), fps)[-chunk.length :]
        last_window_start = int(frame_indices[-1, 0])
        # Cloned, because a view would keep the storage of the whole chunk alive.
        state.features = features[last_window_start:].clone()
        state.emotions = emotions[last_window_start:].clone()
        windows = Windows(features[frame_indices].to(self.device), emotions[frame_indices].to(self.device))
        return self.classify_windows(windows), state

    def create_labeled_windows(self, videos: Sequence[CrowdVideo]) -> LabeledWindows:
        """Return the training windows of `videos`. No window spans two videos."""
        features: list[Tensor] = []
        emotions: list[Tensor] = []
        behaviors: list[Tensor] = []
        frame_indices: list[Tensor] = []
        frame_offset = 0
        for video in track_progress(videos, "Extracting features", "videos"):
            video_features = torch.tensor(self.extract_features(video))
            frame_count = len(video_features)
            if video.behaviors is None or len(video.behaviors) != frame_count:
                raise InvalidValueError(
                    f"the training video {video.name} must have a behavior label for each of its {frame_count} frames"
                )
            features.append(video_features)
            emotions.append(_create_emotion_tensor(video.emotions, frame_count))
            behaviors.append(torch.tensor(video.behaviors))
            frame_indices.append(frame_offset + self._compute_window_indices(frame_count, video.fps))
            frame_offset += frame_count
        return LabeledWindows(torch.cat(features), torch.cat(emotions), torch.cat(behaviors), torch.cat(frame_indices))

    def extract_features(self, video: CrowdVideo) -> NDArray[Any]:
        """Return the features of every frame, [frame, ...], from the video's feature cache if it has them."""

        def compute_uncached_features() -> NDArray[Any]:
            feature_extractor = self.create_feature_extractor(video.fps)
            chunks = self.iterate_chunks(video, self.get_detections(video).boxes)
            return np.concatenate([feature_extractor(chunk) for chunk in chunks])

        cache_key = ["frame_features", self._feature_code_key, video.fps, self.get_feature_cache_key(video)]
        return video.feature_cache(cache_key, compute_uncached_features).values

    @cached_property
    def _feature_code_key(self) -> list[tuple[str, str]]:
        """The digests of the code that extracts features. Subclasses that inherit it share their cache entries."""
        functions = (self.create_feature_extractor, self.get_detections, self.iterate_chunks)
        return [(function.__qualname__, compute_code_digest(function.__module__)) for function in functions]

    def compute_behavior_loss(self, logits: Tensor, windows: Windows) -> Tensor:
        """Return the cross-entropy of `logits`, [window, class], and log it with the batch's accuracy.

        In evaluation mode, the logged names are `val/loss` and `val/accuracy`.
        """
        assert windows.behaviors is not None
        loss = functional.cross_entropy(logits, windows.behaviors)
        accuracy = multiclass_accuracy(logits, windows.behaviors, len(BEHAVIOURS), "micro", validate_args=False)
        if self.training:
            self.log_dict({"loss": loss, "accuracy": accuracy})
        else:
            metrics = {"val/loss": loss, "val/accuracy": accuracy}
            self.log_dict(metrics, prog_bar=True, batch_size=len(logits), sync_dist=True)
        return loss

    def _compute_window_indices(self, frame_count: int, fps: float) -> Tensor:
        """Return the frame indices of the window that ends at each frame, [frame, timestep]."""
        lags = torch.linspace(0, self.window_seconds * fps, self.timestep_count).round().long().flip(0)
        return (torch.arange(frame_count)[:, None] - lags).clamp(min=0)


def _create_emotion_tensor(emotions: NDArray[np.int64] | None, frame_count: int) -> Tensor:
    if emotions is None:
        return torch.full((frame_count,), UNLABELED)
    return torch.tensor(emotions, dtype=torch.long)
