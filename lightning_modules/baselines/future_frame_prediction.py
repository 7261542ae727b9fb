"""Liu et al., "Future frame prediction for anomaly detection: a new baseline", CVPR 2018."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal

import pytorch_lightning as pl
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, validate_call
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from vadbench.datamodules.clip_dataset import ClipBatch
from vadbench.lightning_modules.callbacks import EvaluationCallback
from vadbench.lightning_modules.checkpoint_entry import store_method_name
from vadbench.lightning_modules.components.clip_inputs import sample_motion_crops, select_frames
from vadbench.lightning_modules.components.losses import (
    compute_gradient_loss,
    compute_l1_loss,
    compute_l2_loss,
    compute_psnr,
)
from vadbench.lightning_modules.components.optimizer_config import create_optimizer_config
from vadbench.lightning_modules.components.unet import PredictionUNet

DISCRIMINATOR_RATE_RATIO = 0.1  # of the generator's learning rate
FLOW_DOWNSAMPLING = 2
FLOW_WINDOW_SIZE = 4  # in downsampled pixels
FLOW_REGULARIZATION = 0.03  # added to the structure tensor's diagonal, so that a textureless window has no flow


class FutureFramePrediction(pl.LightningModule):
    """A U-Net that predicts the next frame, with flow and adversarial losses. The defaults are the `cpu` recipe.

    Args:
        context_length: Number of frames before the predicted one. `data.clip_length` must be greater.
        channels: 1 to predict grayscale frames, or 3 for RGB.
        widths: Channels of the U-Net's levels. Every level after the first halves the grid.
        patch_size: Side of the squares whose pixels become channels before the first layer.
        use_residual: Whether the U-Net takes frame differences and predicts the change from the last frame.
        use_batch_norm: Whether the U-Net normalizes before each ReLU.
        discriminator_widths: Channels of the patch discriminator's layers, each of which halves the grid.
        intensity_weight: Weight of the mean squared error.
        gradient_weight: Weight of the gradient difference loss.
        flow_weight: Weight of the L1 distance between the optical flows into the predicted and the real frame.
        adversarial_weight: Weight of the generator's least-squares adversarial loss.
        crop_size: Side of a square training crop, in resized pixels. None trains on whole frames.
        crops_per_clip: Number of training crops of each clip in a batch.
        learning_rate: The generator's peak learning rate, of a linear warm-up and a cosine decay. The discriminator's
            is a tenth of it.
    """

    task = "anomaly"
    paper_protocol = "per-video"
    default_options: ClassVar[dict[str, Any]] = {
        "data.image_size": [120, 180],
        "data.batch_size": 4,
        "trainer.max_steps": 2000,
    }

    @validate_call
    def __init__(
        self,
        context_length: PositiveInt = 4,
        channels: Literal[1, 3] = 1,
        widths: Annotated[list[PositiveInt], Field(min_length=2)] = [32, 32, 32],  # noqa: B006
        patch_size: PositiveInt = 2,
        use_residual: bool = True,
        use_batch_norm: bool = True,
        discriminator_widths: Annotated[list[PositiveInt], Field(min_length=1)] = [8, 16, 32],  # noqa: B006
        intensity_weight: NonNegativeFloat = 1.0,
        gradient_weight: NonNegativeFloat = 1.0,
        flow_weight: NonNegativeFloat = 2.0,
        adversarial_weight: NonNegativeFloat = 0.05,
        crop_size: Annotated[int, Field(ge=16)] | None = 32,
        crops_per_clip: PositiveInt = 4,
        learning_rate: PositiveFloat = 3e-3,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.generator = PredictionUNet(
            context_length,
            channels,
            widths,
            patch_size,
            use_residual=use_residual,
            use_batch_norm=use_batch_norm,
            decoder_input_width=widths[-1],
        )
        self.discriminator = create_patch_discriminator(channels, discriminator_widths)

    def forward(self, context: Tensor) -> Tensor:
        """Map `context` [B, context_length, C, H, W] to the next frames [B, C, H, W], both in -1..1."""
        return self.generator(context)

    def _select_frames(self, clips: Tensor) -> Tensor:
        return select_frames(clips, self.hparams["context_length"] + 1, self.hparams["channels"])

    def compute_losses(self, clips: Tensor) -> dict[str, Tensor]:
        """Return the unweighted scalar losses of `clips` [B, context_length + 1, C, H, W] in 0..1.

        Only `discriminator` has a gradient for the discriminator's parameters, and it has none for the generator's.
        """
        frames = 2 * clips - 1
        last_frames = frames[:, -2]
        targets = frames[:, -1]
        predictions = self(frames[:, :-1])
        frozen_parameters = {name: value.detach() for name, value in self.discriminator.named_parameters()}
        generator_scores = functional_call(self.discriminator, frozen_parameters, predictions)
        real_scores, fake_scores = self.discriminator(torch.cat([targets, predictions.detach()])).chunk(2)
        return {
            "intensity": compute_l2_loss(predictions, targets),
            "gradient": compute_gradient_loss(predictions, targets),
            "flow": compute_l1_loss(estimate_flow(last_frames, predictions), estimate_flow(last_frames, targets)),
            "adversarial": (generator_scores - 1).square().mean() / 2,
            "discriminator": ((real_scores - 1).square().mean() + fake_scores.square().mean()) / 2,
        }

    def training_step(self, batch: ClipBatch, batch_index: int) -> Tensor:
        clips = self._select_frames(batch.frames)
        losses = self.compute_losses(
            sample_motion_crops(clips, self.hparams["crop_size"], self.hparams["crops_per_clip"])
        )
        self.log_dict(losses)
        generator_terms = ("intensity", "gradient", "flow", "adversarial")
        return losses["discriminator"] + sum(self.hparams[f"{name}_weight"] * losses[name] for name in generator_terms)

    def validation_step(self, batch: ClipBatch, batch_index: int) -> None:
        _, squared_errors = self.predict_step(batch)
        self.log("val/loss", squared_errors.mean(), batch_size=len(squared_errors), sync_dist=True)

    def predict_step(self, batch: ClipBatch, batch_index: int = 0) -> tuple[Tensor, Tensor]:
        """Return the negative PSNR [B] and the squared errors [B, H, W] of the predictions, scaled to 0..1."""
        frames = 2 * self._select_frames(batch.frames) - 1
        squared_errors = ((self(frames[:, :-1]) - frames[:, -1]) / 2).square().mean(dim=1)
        return -compute_psnr(squared_errors.mean(dim=(1, 2))), squared_errors

    def test_step(self, batch: ClipBatch, batch_index: int) -> Tensor:
        scores, _ = self.predict_step(batch)
        return scores

    def configure_optimizers(self) -> Any:
        learning_rate = self.hparams["learning_rate"]
        parameter_groups: list[dict[str, Any]] = [
            {"params": self.generator.parameters(), "lr": learning_rate},
            {"params": self.discriminator.parameters(), "lr": DISCRIMINATOR_RATE_RATIO * learning_rate},
        ]
        return create_optimizer_config(torch.optim.Adam(parameter_groups), self.trainer)

    def configure_callbacks(self) -> pl.Callback:
        return EvaluationCallback()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        store_method_name(checkpoint, type(self))


def create_patch_discriminator(channels: int, widths: Sequence[int]) -> nn.Sequential:
    """Return a network that maps images [B, channels, H, W] to a score for each patch: 1 for real, 0 for predicted."""
    layers: list[nn.Module] = []
    for input_width, width in pairwise([channels, *widths]):
        layers += [nn.Conv2d(input_width, width, 3, stride=2, padding=1), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Conv2d(widths[-1], 1, 3, padding=1))


def estimate_flow(sources: Tensor, targets: Tensor) -> Tensor:
    """Return the Lucas-Kanade flow from `sources` to `targets` [B, C, H, W]. It is differentiable, as FlowNet is.

    Returns:
        [B, 2, h, w]: the x and y displacements in input pixels, of windows that overlap by half.
    """
    sources = functional.avg_pool2d(sources, FLOW_DOWNSAMPLING, ceil_mode=True)
    changes = functional.avg_pool2d(targets, FLOW_DOWNSAMPLING, ceil_mode=True) - sources
    y_gradients, x_gradients = torch.gradient(sources, dim=(2, 3))
    products = [x_gradients**2, x_gradients * y_gradients, y_gradients**2, x_gradients * changes, y_gradients * changes]
    window_means = functional.avg_pool2d(
        torch.stack(products, dim=1).mean(dim=2), FLOW_WINDOW_SIZE, FLOW_WINDOW_SIZE // 2, ceil_mode=True
    )
    xx, xy, yy, xt, yt = window_means.unbind(dim=1)
    xx = xx + FLOW_REGULARIZATION
    yy = yy + FLOW_REGULARIZATION
    determinants = xx * yy - xy**2
    return FLOW_DOWNSAMPLING * torch.stack([xy * yt - yy * xt, xy * xt - xx * yt], dim=1) / determinants[:, None]
