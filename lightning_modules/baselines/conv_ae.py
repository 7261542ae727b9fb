"""Conv-AE: Hasan et al., "Learning temporal regularity in video sequences", CVPR 2016."""

from typing import Annotated, Any, ClassVar, Literal

import pytorch_lightning as pl
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, validate_call
from torch import Tensor, nn
from torch.nn import functional

from vadbench.datamodules.clip_dataset import ClipBatch
from vadbench.lightning_modules.callbacks import EvaluationCallback
from vadbench.lightning_modules.checkpoint_entry import store_method_name
from vadbench.lightning_modules.components.clip_inputs import pad_images, select_frames
from vadbench.lightning_modules.components.optimizer_config import create_optimizer_config

MEAN_IMAGE_SIZE = (227, 227)  # the paper's frame size
OUTER_KERNEL_SIZE = 11
OUTER_STRIDE = 4
MAX_TEMPORAL_STRIDE = 3


class ConvAE(pl.LightningModule):
    """A convolutional autoencoder of stacked grayscale frames. The defaults are the `cpu` recipe.

    Args:
        frame_count: Number of stacked frames. If `data.clip_length` is long enough, training also stacks every second
            and every third frame.
        widths: Channels of the three convolutions, whose kernel sizes are 11, 5 and 3.
        optimizer: `adagrad`, as in the paper, or `adam`.
        learning_rate: Peak learning rate, of a linear warm-up and a cosine decay.
        weight_decay: Coefficient of the L2 penalty on the parameters.
    """

    task = "anomaly"
    paper_protocol = "per-video"
    default_options: ClassVar[dict[str, Any]] = {
        "data.clip_length": 10,
        "data.image_size": [227, 227],
        "data.channels": 1,
        "data.batch_size": 2,
        "trainer.max_steps": 1000,
    }
    mean_image: Tensor
    mean_batch_count: Tensor

    @validate_call
    def __init__(
        self,
        frame_count: PositiveInt = 10,
        widths: Annotated[list[PositiveInt], Field(min_length=3, max_length=3)] = [32, 32, 32],  # noqa: B006
        optimizer: Literal["adagrad", "adam"] = "adam",
        learning_rate: PositiveFloat = 1e-3,
        weight_decay: NonNegativeFloat = 0.0,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        outer_width, middle_width, inner_width = widths
        self.outer_encoder = nn.Conv2d(frame_count, outer_width, OUTER_KERNEL_SIZE, OUTER_STRIDE)
        self.middle_encoder = nn.Conv2d(outer_width, middle_width, 5, padding=2)
        self.inner_encoder = nn.Conv2d(middle_width, inner_width, 3, padding=1)
        self.inner_decoder = nn.ConvTranspose2d(inner_width, middle_width, 3, padding=1)
        self.middle_decoder = nn.ConvTranspose2d(middle_width, outer_width, 5, padding=2)
        self.outer_decoder = nn.ConvTranspose2d(outer_width, frame_count, OUTER_KERNEL_SIZE, OUTER_STRIDE)
        for name, parameter in self.named_parameters():
            if name.endswith("weight"):
                nn.init.xavier_uniform_(parameter)
            else:
                nn.init.zeros_(parameter)
        self.register_buffer("mean_image", torch.zeros(1, 1, *MEAN_IMAGE_SIZE))
        self.register_buffer("mean_batch_count", torch.tensor(0))

    def forward(self, stacks: Tensor) -> Tensor:
        """Return the reconstruction of `stacks` [B, frame_count, H, W], which are frames in 0..1."""
        height, width = stacks.shape[2:]
        mean_image = functional.interpolate(self.mean_image, (height, width), mode="nearest-exact")
        inputs = pad_images(stacks - mean_image, _compute_padded_side(height), _compute_padded_side(width))
        outer_features = self.outer_encoder(inputs.contiguous(memory_format=torch.channels_last)).tanh()
        features, outer_indices = functional.max_pool2d(outer_features, 2, return_indices=True)
        middle_features = self.middle_encoder(features).tanh()
        features, middle_indices = functional.max_pool2d(middle_features, 2, return_indices=True)
        features = self.inner_decoder(self.inner_encoder(features).tanh()).tanh()
        features = functional.max_unpool2d(features, middle_indices, (2, 2), output_size=middle_features.shape[2:])
        features = self.middle_decoder(features).tanh()
        features = functional.max_unpool2d(features, outer_indices, (2, 2), output_size=outer_features.shape[2:])
        return self.outer_decoder(features)[..., :height, :width] + mean_image

    def _select_stacks(self, clips: Tensor, temporal_stride: int = 1) -> Tensor:
        """Map `clips` [B, T, C, H, W] to the gray stacks [B, frame_count, H, W] that end at their last frames."""
        span = (self.hparams["frame_count"] - 1) * temporal_stride + 1
        return select_frames(clips, span, channel_count=1)[:, ::temporal_stride, 0]

    def training_step(self, batch: ClipBatch, batch_index: int) -> Tensor:
        max_stride = (batch.frames.shape[1] - 1) // max(self.hparams["frame_count"] - 1, 1)
        stride_count = min(max(max_stride, 1), MAX_TEMPORAL_STRIDE)
        stacks = self._select_stacks(batch.frames, temporal_stride=1 + batch_index % stride_count)
        self.mean_batch_count += 1
        batch_mean = functional.interpolate(stacks[:, -1:].mean(0, keepdim=True), MEAN_IMAGE_SIZE, mode="nearest-exact")
        self.mean_image += (batch_mean - self.mean_image) / self.mean_batch_count
        mean_squared_error = functional.mse_loss(self(stacks), stacks)
        self.log("mse", mean_squared_error)
        # The paper's loss sums over a stack's pixels, which sets the relative strength of the weight decay.
        return mean_squared_error * stacks[0].numel() / 2

    def validation_step(self, batch: ClipBatch, batch_index: int) -> None:
        stacks = self._select_stacks(batch.frames)
        self.log("val/loss", functional.mse_loss(self(stacks), stacks), batch_size=len(stacks), sync_dist=True)

    def predict_step(self, batch: ClipBatch, batch_index: int = 0) -> tuple[Tensor, Tensor]:
        """Return the mean over pixels of the error's norm along time, [B], and the last frame's errors [B, H, W]."""
        stacks = self._select_stacks(batch.frames)
        squared_errors = (self(stacks) - stacks).square()
        return squared_errors.sum(dim=1).sqrt().mean(dim=(1, 2)), squared_errors[:, -1]

    def test_step(self, batch: ClipBatch, batch_index: int) -> Tensor:
        scores, _ = self.predict_step(batch)
        return scores

    def configure_optimizers(self) -> Any:
        optimizer_class = torch.optim.Adagrad if self.hparams["optimizer"] == "adagrad" else torch.optim.Adam
        optimizer = optimizer_class(
            self.parameters(), self.hparams["learning_rate"], weight_decay=self.hparams["weight_decay"]
        )
        return create_optimizer_config(optimizer, self.trainer)

    def configure_callbacks(self) -> pl.Callback:
        return EvaluationCallback()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        store_method_name(checkpoint, type(self))


def _compute_padded_side(side: int) -> int:
    """Return the smallest side >= `side` that the outer kernels cover exactly, with a grid that can be pooled twice."""
    return max(side + (OUTER_KERNEL_SIZE - side) % OUTER_STRIDE, OUTER_KERNEL_SIZE + 3 * OUTER_STRIDE)
