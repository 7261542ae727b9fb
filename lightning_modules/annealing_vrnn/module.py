"""Annealing-VRNN: predict the next frame with a variational RNN, and score the prediction error."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, validate_call
from torch import Tensor
from torch.distributions import Normal, kl_divergence
from torch.utils.data import DataLoader

from vadbench.datamodules.types import TrainingBatches, Video
from vadbench.lightning_modules.annealing_vrnn.network import VRNN, RecurrenceStep
from vadbench.lightning_modules.clips import ClipBatches, Clips
from vadbench.lightning_modules.components.losses import (
    compute_gradient_loss,
    compute_l1_loss,
    compute_l2_loss,
    compute_ms_ssim_loss,
    compute_psnr,
)
from vadbench.lightning_modules.components.schedulers import create_warmup_cosine_scheduler
from vadbench.lightning_modules.components.tensor_ops import (
    convert_frames_to_patches,
    convert_patches_to_images,
    sum_squares,
    unfold_time,
)
from vadbench.lightning_modules.method import AnomalyMethod
from vadbench.lightning_modules.stream import Scores

MAX_GRADIENT_NORM = 1.0
NORMAL_NLL_CONSTANT = math.log(2 * math.pi) / 2  # excluded from the logged losses
FULL_FRAME_BOX = (0.0, 0.0, 1.0, 1.0)
ImageSize = Annotated[int, Field(ge=16, le=2160)]
Reduction = Literal["mean", "sum"]


class VRNNOutput(NamedTuple):
    """The result of `AnnealingVRNN.forward` for N windows."""

    predicted_differences: Tensor  # float32 [N, patch², H, W]: the next frame minus the window's last frame
    steps: list[RecurrenceStep]
    cached_projections: Tensor  # of the last `window - 1` frames of each clip, for the next call


class VRNNStreamState(NamedTuple):
    """What a stream keeps between chunks, so that overlapping windows encode no frame twice."""

    frames: Tensor  # the last `2 * frame_stride`, as patch grids
    cached_projections: Tensor


class AnnealingVRNN(AnomalyMethod):
    """A variational RNN with KL annealing that predicts the next frame. The defaults are the `cpu` recipe.

    Args:
        height: Height in pixels to which frames are resized. The aspect ratio is kept, rounded to whole patches.
        window: Number of recurrence steps before a prediction.
        frame_stride: Number of frames between consecutive inputs, and between the last input and the predicted frame.
            Every frame is still scored.
        patch: Side of the squares whose pixels become channels before the first layer.
        widths: Channels of the encoder levels. Every level after the first halves the grid.
        depth: Number of convolutions in a level.
        hidden: Channels of the ConvLSTM.
        latent: Channels of the latent grid.
        architecture: `residual` predicts the change from the last frame, with skip connections from the encoder.
            `literal` is the paper's: one decoder computes every frame from the latent and the hidden state.
        annealing: Whether the KL weight β rises as (tanh((t - middle) / width) + 1) / 2, where t runs from 0 to 1
            during training. If false, β is 1.
        annealing_middle: Fraction of the training at which β is 0.5.
        annealing_width: Time scale of the tanh, as a fraction of the training.
        elbo_weight: Weight of the reconstruction loss + β · KL.
        reconstruction_reduction: `sum` adds the negative log-likelihood over the pixels of a frame or crop, as the
            paper does. `mean` divides that sum by the number of pixels.
        kl_reduction: `sum` adds the KL divergence over the latent grid, as the paper does. `mean` divides that sum by
            the number of pixels.
        l1_weight: Weight of the prediction's L1 loss.
        ms_ssim_weight: Weight of the prediction's MS-SSIM loss.
        gradient_weight: Weight of the prediction's gradient difference loss.
        steps: Number of training steps in an epoch. The schedules span all steps that the Trainer's limits allow.
        batch_size: Number of clips in a training batch.
        crop: Side of a square training crop, in resized pixels. None trains on whole frames.
        learning_rate: Peak learning rate of Adam.
        schedule: `cosine` for a linear warm-up and a cosine decay of the learning rate, or `constant`.
        score: `psnr` scores a frame by the negative PSNR of its prediction, and `loss` by the prediction loss.
        perspective_ratio: Size of an object in the bottom row of the frame relative to its size in the top row. In
            scoring, errors are divided by the relative size in their row. Values other than 1 are not in the paper.
    """

    paper_protocol = "per-video"
    scoring_settings = ("score", "perspective_ratio")
    uses_color = False
    splits_batches = True

    @validate_call
    def __init__(
        self,
        height: ImageSize = 240,
        window: Annotated[int, Field(ge=1, le=64)] = 3,
        patch: PositiveInt = 4,
        widths: Annotated[list[PositiveInt], Field(min_length=1)] = [32, 32, 32],  # noqa: B006
        depth: PositiveInt = 1,
        hidden: PositiveInt = 32,
        latent: PositiveInt = 8,
        annealing: bool = True,
        annealing_middle: Annotated[float, Field(ge=0, le=1)] = 0.3,
        annealing_width: PositiveFloat = 0.1,
        elbo_weight: NonNegativeFloat = 0.01,
        l1_weight: NonNegativeFloat = 10.0,
        ms_ssim_weight: NonNegativeFloat = 10.0,
        gradient_weight: NonNegativeFloat = 10.0,
        steps: PositiveInt = 3000,
        batch_size: PositiveInt = 16,
        crop: ImageSize | None = 64,
        learning_rate: PositiveFloat = 5e-3,
        schedule: Literal["cosine", "constant"] = "cosine",
        score: Literal["psnr", "loss"] = "psnr",
        architecture: Literal["residual", "literal"] = "residual",
        reconstruction_reduction: Reduction = "mean",
        kl_reduction: Reduction = "mean",
        frame_stride: Annotated[int, Field(ge=1, le=16)] = 1,
        perspective_ratio: Annotated[float, Field(ge=0.01, le=100)] = 1.0,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.history = (window + 1) * frame_stride  # the difference of the window's first frame needs one more frame
        self.frames_per_batch = batch_size * (window + 2)
        self.network = VRNN(
            patch**2,
            widths,
            depth,
            hidden_channels=hidden,
            latent_channels=latent,
            is_residual=architecture == "residual",
        )

    def forward(
        self,
        frames: Tensor,
        differences: Tensor,
        crop_boxes: Tensor,
        clip_count: int = 1,
        cached_projections: Tensor | None = None,
    ) -> VRNNOutput:
        """Predict the frame after every window of `hparams.window` consecutive frames, in B clips of T frames.

        Args:
            frames: Patch grids [T * B, patch², H, W] in gray levels, ordered by time and then by clip.
            differences: Every frame minus its predecessor, in the same shape.
            crop_boxes: [T * B or 1, 4], the top, left, bottom and right of the crops as fractions of the whole frame.
            clip_count: B.
            cached_projections: From the previous call, if `frames` continue its clips.
        """
        with self.autocast():
            projections, skips = self.network.encode_frames(frames, differences, crop_boxes)
            if cached_projections is not None:
                projections = torch.cat([cached_projections, projections])
            windows = unfold_time(projections, self.hparams.window, clip_count)
            steps, hidden_features = self.network.run_recurrence(windows)
            if self.network.is_residual:
                latent_features = steps[-1].latent_features
                predicted_differences = self.network.predict_difference(latent_features, hidden_features, skips)
            else:
                predicted_frames = self.network.predict_frame(hidden_features, *frames.shape[2:])
                predicted_differences = predicted_frames - frames[-len(predicted_frames) :]
        return VRNNOutput(predicted_differences, steps, cached_projections=projections[len(predicted_differences) :])

    def training_batches(self, videos: Sequence[Video]) -> TrainingBatches:
        batch_count, batch_size = self.split_recipe(self.hparams.steps, self.hparams.batch_size)
        batches: Any = ClipBatches(
            videos,
            steps=batch_count,
            batch_size=batch_size,
            length=self.history + 1,
            crop=None if self.hparams.crop is None else self.hparams.crop / self.hparams.height,
            seed=self.draw_seed,
        )
        return DataLoader(batches, batch_size=None)

    def training_step(self, clips: Clips, batch_index: int) -> Tensor:
        beta = self.compute_kl_weight(self.global_step)
        metrics = self._compute_training_metrics(clips, beta)
        self.log_dict({**metrics, "beta": metrics["loss"].new_full((), beta)})
        return metrics["loss"]

    def validation_step(self, clips: Clips, batch_index: int) -> None:
        """Log the loss with β = 1, so that it does not rise with the annealing."""
        metrics = self._compute_training_metrics(clips, beta=1)
        self.log("val/loss", metrics["loss"], batch_size=len(clips.boxes), prog_bar=True, sync_dist=True)
        self.log("val/psnr", metrics["psnr"], batch_size=len(clips.boxes), sync_dist=True)

    def _compute_training_metrics(self, clips: Clips, beta: float) -> dict[str, Tensor]:
        """Return the scalar `loss` with the KL weight `beta`, its terms, and the PSNR of the predictions."""
        clip_count = len(clips.boxes)
        crop_height = self.hparams.height if self.hparams.crop is None else min(self.hparams.crop, self.hparams.height)
        frames = self._preprocess_frames(clips.frames[:: self.hparams.frame_stride].flatten(0, 1), crop_height)
        # A clip's first frame only provides a difference, and its last frame is the target.
        input_frames = frames[clip_count:-clip_count]
        differences = input_frames - frames[: -2 * clip_count]
        with self.autocast():
            output = self(input_frames, differences, clips.boxes.repeat(self.hparams.window, 1), clip_count)
            observations = differences if self.network.is_residual else input_frames
            reconstruction_nll, kl = self._compute_elbo_terms(output.steps, observations)
        predicted = convert_patches_to_images(input_frames[-clip_count:] + output.predicted_differences)
        target = convert_patches_to_images(frames[-clip_count:])
        with self.disable_autocast():
            prediction_loss = self.compute_prediction_loss(predicted, target)
        # Equation 21. With equal reductions, the two terms have the ratio that they have in the bound.
        pixel_count = target[0].numel()
        factors = {"mean": 1, "sum": pixel_count}
        reconstruction_term = factors[self.hparams.reconstruction_reduction] * reconstruction_nll.sum()
        kl_term = factors[self.hparams.kl_reduction] * kl.sum()
        negative_elbo = (reconstruction_term + beta * kl_term) / (clip_count * pixel_count)
        return {
            "psnr": compute_psnr(compute_l2_loss(predicted.detach(), target)),
            "kl": kl.sum(dim=1).mean(),
            "loss": self.hparams.elbo_weight * negative_elbo + prediction_loss,
            "reconstruction": reconstruction_nll.mean(),
            "prediction": prediction_loss,
        }

    def _compute_elbo_terms(self, steps: Sequence[RecurrenceStep], observations: Tensor) -> tuple[Tensor, Tensor]:
        """Return the negative log-likelihood per pixel and the KL divergence per latent value, for all time steps."""
        posterior = Normal(
            torch.cat([step.posterior.mean for step in steps]),
            torch.cat([step.posterior.stddev for step in steps]),
            validate_args=False,
        )
        hidden_features = torch.cat([step.hidden_features for step in steps])
        latent_features = torch.cat([step.latent_features for step in steps])
        likelihood = self.network.compute_likelihood(latent_features, hidden_features, *observations.shape[2:])
        reconstruction_nll = -NORMAL_NLL_CONSTANT - likelihood.log_prob(observations)  # equation 16
        kl = kl_divergence(posterior, self.network.compute_prior(hidden_features))  # equation 17
        return reconstruction_nll, kl

    def compute_kl_weight(self, step: int) -> float:
        """Return the KL weight β at a training step (equation 19). Without annealing it is 1, as in Conv-VRNN."""
        if not self.hparams.annealing:
            return 1.0
        progress = step / self.get_planned_step_count(self.hparams.steps)
        return (math.tanh((progress - self.hparams.annealing_middle) / self.hparams.annealing_width) + 1) / 2

    def compute_prediction_loss(self, predicted: Tensor, target: Tensor) -> Tensor:
        """Return the scalar prediction loss of images [N, 1, H, W] in 0..1 (equation 20)."""
        return (
            self.hparams.l1_weight * compute_l1_loss(predicted, target)
            + self.hparams.ms_ssim_weight * compute_ms_ssim_loss(predicted, target)
            + self.hparams.gradient_weight * compute_gradient_loss(predicted, target)
        )

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.Adam(self.parameters(), lr=self.hparams.learning_rate, fused=self.can_fuse_optimizer)
        if self.hparams.schedule == "constant":
            return optimizer
        scheduler = create_warmup_cosine_scheduler(optimizer, self.get_planned_step_count(self.hparams.steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        torch.nn.utils.clip_grad_norm_(self.parameters(), MAX_GRADIENT_NORM)

    def score_frames(self, frames: Tensor, state: VRNNStreamState | None) -> tuple[Scores, VRNNStreamState]:
        patches = self._preprocess_frames(frames, self.hparams.height)
        cached_projections = None
        if state is not None:
            patches = torch.cat([state.frames, patches])
            cached_projections = state.cached_projections
        # A video is `stride` interleaved clips.
        stride = self.hparams.frame_stride
        differences = patches[stride:] - patches[:-stride]
        crop_boxes = torch.tensor([FULL_FRAME_BOX], device=frames.device)
        # The newest frame of each clip is only a target. It is encoded with a later chunk.
        output = self(patches[stride:-stride], differences[:-stride], crop_boxes, stride, cached_projections)
        target_count = len(output.predicted_differences)
        residuals = output.predicted_differences.sub_(differences[-target_count:])
        scores = self._score_residuals(residuals, target_patches=patches[-target_count:])
        return scores, VRNNStreamState(frames=patches[-2 * stride :], cached_projections=output.cached_projections)

    def _score_residuals(self, residuals: Tensor, target_patches: Tensor) -> Scores:
        """Score predictions minus targets, [N, patch², H, W] in gray levels. The map is the MSE of every patch."""
        if self.hparams.perspective_ratio != 1:
            row_scales = torch.linspace(1, self.hparams.perspective_ratio, residuals.shape[2], device=residuals.device)
            residuals = residuals * (row_scales.mean() / row_scales)[:, None]
        anomaly_maps = sum_squares(residuals, dim=1) / (residuals.shape[1] * 255**2)
        if self.hparams.score == "psnr":
            return Scores(-compute_psnr(anomaly_maps.mean(dim=(1, 2))), anomaly_maps)  # equation 22
        predictions = convert_patches_to_images(target_patches + residuals).split(1)
        targets = convert_patches_to_images(target_patches).split(1)
        losses = [self.compute_prediction_loss(*pair) for pair in zip(predictions, targets, strict=True)]
        return Scores(torch.stack(losses), anomaly_maps)

    def _preprocess_frames(self, frames: Tensor, height: int) -> Tensor:
        patches = convert_frames_to_patches(frames, height, self.hparams.patch)
        return patches.to(self.execution.dtype, memory_format=self.execution.memory_format)
