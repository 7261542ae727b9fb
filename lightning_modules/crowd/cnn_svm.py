"""A small 3DCNN-SVM, the comparison method of section 3.2: a linear SVM on the embeddings of a 3D CNN."""

__lazy_modules__ = ["sklearn.svm"]  # only training needs it

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, PositiveInt, validate_call
from sklearn.svm import LinearSVC
from torch import Tensor, nn

from vadbench.datamodules.types import BEHAVIOURS, Batches, CrowdVideo, Frame
from vadbench.errors import InvalidValueError
from vadbench.lightning_modules.classifier import Chunk
from vadbench.lightning_modules.crowd.window_classifier import FeatureExtractor, WindowClassifier
from vadbench.lightning_modules.crowd.windows import PAPER_WINDOW_SECONDS, RandomWindowBatches, Windows

MAX_SVM_WINDOW_COUNT = 3000
EMBEDDING_BATCH_SIZE = 64
CLASS_BALANCE = 0.5  # see `RandomWindowBatches`
FLIP_PROBABILITY = 0.5
ABSENT_CLASS_MARGIN = -1e4  # for a class without training windows


@dataclass(frozen=True)
class ThumbnailExtractor:
    """Converts frames to grayscale thumbnails of `height` pixels, at an aspect ratio of 16:9."""

    height: int

    def __call__(self, chunk: Chunk) -> NDArray[np.uint8]:
        """Return the thumbnails, [frame, height, width]."""
        if chunk.frames is None:
            raise InvalidValueError("this method requires frames and cannot classify tracks")
        return np.array([self._create_thumbnail(frame) for frame in chunk.frames], np.uint8)

    def _create_thumbnail(self, frame: Frame) -> NDArray[Any]:
        gray_frame = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) if frame.shape[2] == 3 else frame
        width = round(self.height * 16 / 9)
        return cv2.resize(gray_frame, (width, self.height), interpolation=cv2.INTER_AREA)


class CnnSvm(WindowClassifier):
    """A 3D CNN on grayscale frames and frame differences, whose embeddings a linear SVM classifies.

    The CNN is trained through `training_head`, and `calibrate` stores the SVM in `head`. The defaults are the recipe of
    the `cpu` suite.

    Args:
        height: Height in pixels to which frames are resized, at an aspect ratio of 16:9.
        window_seconds: Duration of a window, in seconds.
        timestep_count: Number of frames sampled from a window.
        widths: Output channels of each strided 3D convolution.
        steps: Number of Adam steps before the SVM is fitted.
        batch_size: Windows per training batch.
        learning_rate: Constant learning rate of Adam.
        svm_c: The SVM's inverse regularization strength, C.
    """

    @validate_call
    def __init__(
        self,
        height: Annotated[int, Field(ge=8)] = 48,
        window_seconds: Annotated[float, Field(gt=0, le=600)] = PAPER_WINDOW_SECONDS,
        timestep_count: Annotated[int, Field(ge=2)] = 5,
        widths: Annotated[list[PositiveInt], Field(min_length=1)] = [16, 32, 48],  # noqa: B006
        steps: PositiveInt = 300,
        batch_size: PositiveInt = 16,
        learning_rate: PositiveFloat = 2e-3,
        svm_c: PositiveFloat = 0.1,
    ) -> None:
        super().__init__(window_seconds, timestep_count)
        self.save_hyperparameters()
        self.frames_per_batch = batch_size * timestep_count
        blocks = [
            _create_conv_block(in_channels, out_channels, time_stride=1 if block_index == 0 else 2)
            for block_index, (in_channels, out_channels) in enumerate(pairwise([2, *widths]))
        ]
        self.network = nn.Sequential(*blocks, nn.AdaptiveAvgPool3d(1), nn.Flatten())
        self.training_head = nn.Linear(widths[-1], len(BEHAVIOURS))
        self.head = copy.deepcopy(self.training_head).requires_grad_(False)

    def forward(self, thumbnails: Tensor) -> Tensor:
        """Map uint8 [window, timestep, height, width] to the SVM's margins, [window, class]."""
        return self.head(self.compute_embeddings(thumbnails))

    def compute_embeddings(self, thumbnails: Tensor) -> Tensor:
        """Map uint8 [window, timestep, height, width] to [window, widths[-1]]."""
        frames = thumbnails.float() / 64 - 2  # in -2..2
        differences = 2 * frames.diff(dim=1)
        clips = torch.stack([frames[:, 1:], differences], dim=1)
        return self.network(clips.contiguous(memory_format=torch.channels_last_3d))

    def classify_windows(self, windows: Windows) -> Tensor:
        """Return the softmax of the SVM's margins, which ranks the classes but is not calibrated."""
        return self(windows.features).softmax(dim=1)

    def create_feature_extractor(self, fps: float) -> FeatureExtractor:
        return ThumbnailExtractor(self.hparams.height)

    def get_feature_cache_key(self, video: CrowdVideo) -> Any:
        return [self.hparams.height]

    def training_batches(self, videos: Sequence[CrowdVideo]) -> Batches:
        windows = self.create_labeled_windows(videos)
        return RandomWindowBatches(windows, self.hparams.steps, self.hparams.batch_size, CLASS_BALANCE, self.draw_seed)

    def training_step(self, windows: Windows, batch_index: int) -> Tensor:
        thumbnails = windows.features.flip(3) if torch.rand(()) < FLIP_PROBABILITY else windows.features
        return self.compute_behavior_loss(self.training_head(self.compute_embeddings(thumbnails)), windows)

    def validation_step(self, windows: Windows, batch_index: int) -> None:
        self.compute_behavior_loss(self.training_head(self.compute_embeddings(windows.features)), windows)

    def configure_optimizers(self) -> Any:
        parameters = [*self.network.parameters(), *self.training_head.parameters()]
        return torch.optim.Adam(parameters, lr=self.hparams.learning_rate, fused=self.can_fuse_optimizer)

    def calibrate(self, videos: Sequence[CrowdVideo]) -> None:
        """Fit an SVM to the standardized embeddings, and fold both the standardization and the SVM into `head`."""
        windows = self.create_labeled_windows(videos).select_evenly_spaced(MAX_SVM_WINDOW_COUNT)
        assert windows.behaviors is not None
        batches = windows.features.split(EMBEDDING_BATCH_SIZE)
        embeddings = torch.cat([self.compute_embeddings(thumbnails.to(self.device)) for thumbnails in batches]).cpu()
        mean = embeddings.mean(dim=0)
        std = embeddings.std(dim=0, correction=0).clamp(min=1e-6)
        svm = LinearSVC(C=self.hparams.svm_c, class_weight="balanced", dual=False)
        svm.fit(((embeddings - mean) / std).numpy(), windows.behaviors.cpu().numpy())

        hyperplanes = torch.tensor(np.column_stack([svm.coef_, svm.intercept_])).float()
        if len(hyperplanes) == 1:  # a binary SVM has one hyperplane for both classes
            hyperplanes = torch.cat([-hyperplanes, hyperplanes])
        weights = hyperplanes[:, :-1] / std
        biases = hyperplanes[:, -1] - weights @ mean
        class_indices = svm.classes_.tolist()
        self.head.weight.zero_()
        self.head.weight[class_indices] = weights.to(self.device)
        self.head.bias.fill_(ABSENT_CLASS_MARGIN)
        self.head.bias[class_indices] = biases.to(self.device)


def _create_conv_block(in_channels: int, out_channels: int, time_stride: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv3d(in_channels, out_channels, kernel_size=3, stride=(time_stride, 2, 2), padding=1),
        nn.BatchNorm3d(out_channels),
        nn.ReLU(),
    )
