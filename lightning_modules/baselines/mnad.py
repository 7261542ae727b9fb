"""MNAD: Park, Noh and Ham, "Learning memory-guided normality for anomaly detection", CVPR 2020."""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import pytorch_lightning as pl
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, validate_call
from torch import Tensor
from torch.nn import functional

from vadbench.datamodules.clip_dataset import ClipBatch
from vadbench.lightning_modules.callbacks import EvaluationCallback
from vadbench.lightning_modules.checkpoint_entry import store_method_name
from vadbench.lightning_modules.components.clip_inputs import sample_motion_crops, select_frames
from vadbench.lightning_modules.components.losses import compute_l2_loss, compute_psnr
from vadbench.lightning_modules.components.optimizer_config import create_optimizer_config
from vadbench.lightning_modules.components.unet import PredictionUNet

SEPARATENESS_MARGIN = 1.0
STATISTICS_INTERVAL_STEPS = 10  # between the training batches whose whole frames are scored
STATISTICS_MOMENTUM = 0.05
STATISTICS_EPSILON = 1e-8


class MNADOutput(NamedTuple):
    """The result of `MNAD.forward` for B windows."""

    predictions: Tensor  # [B, C, H, W] in -1..1
    queries: Tensor  # [B, K, width], of unit length, for the K cells of the coarsest grid


class MNAD(pl.LightningModule):
    """A U-Net that predicts the next frame through a memory of normal features. The defaults are the `cpu` recipe.

    Args:
        context_length: Number of frames before the predicted one. `data.clip_length` must be greater. In a longer
            clip, the earlier windows update a copy of the memory before the last frame is scored.
        channels: 1 to predict grayscale frames, or 3 for RGB.
        widths: Channels of the U-Net's levels. Every level after the first halves the grid. The last width is also
            that of the queries and the memory items.
        patch_size: Side of the squares whose pixels become channels before the first layer.
        use_residual: Whether the U-Net takes frame differences and predicts the change from the last frame.
        item_count: Number of memory items.
        compactness_weight: Weight of the squared distance from a query to its nearest item.
        separateness_weight: Weight of the triplet loss of a query, its nearest item and its second nearest item.
        psnr_weight: Weight λ of the negative PSNR in the score. The distance to the memory has the weight 1 - λ.
        update_threshold: Threshold of the weighted prediction error, above which a window does not update the memory
            during scoring.
        crop_size: Side of a square training crop, in resized pixels. None trains on whole frames.
        crops_per_clip: Number of training crops of each clip in a batch.
        learning_rate: Peak learning rate of Adam, of a linear warm-up and a cosine decay.
    """

    task = "anomaly"
    paper_protocol = "per-video"
    default_options: ClassVar[dict[str, Any]] = {
        "data.image_size": [120, 180],
        "data.batch_size": 4,
        "trainer.max_steps": 2000,
    }
    memory_items: Tensor
    term_means: Tensor
    term_variances: Tensor
    statistics_batch_count: Tensor

    @validate_call
    def __init__(
        self,
        context_length: PositiveInt = 4,
        channels: Literal[1, 3] = 1,
        widths: Annotated[list[PositiveInt], Field(min_length=2)] = [32, 32, 32],  # noqa: B006
        patch_size: PositiveInt = 2,
        use_residual: bool = True,
        item_count: Annotated[int, Field(ge=2)] = 10,
        compactness_weight: NonNegativeFloat = 0.1,
        separateness_weight: NonNegativeFloat = 0.1,
        psnr_weight: Annotated[float, Field(ge=0, le=1)] = 0.9,
        update_threshold: NonNegativeFloat = 0.01,
        crop_size: Annotated[int, Field(ge=16)] | None = 32,
        crops_per_clip: PositiveInt = 4,
        learning_rate: PositiveFloat = 3e-3,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.unet = PredictionUNet(
            context_length,
            channels,
            widths,
            patch_size,
            use_residual=use_residual,
            use_batch_norm=True,
            decoder_input_width=2 * widths[-1],
            has_linear_bottleneck=True,
        )
        self.register_buffer("memory_items", functional.normalize(torch.rand(item_count, widths[-1]), dim=1))
        # Of the two terms of the score, on training frames.
        self.register_buffer("term_means", torch.zeros(2))
        self.register_buffer("term_variances", torch.ones(2))
        self.register_buffer("statistics_batch_count", torch.tensor(0))

    def forward(self, context: Tensor, items: Tensor) -> MNADOutput:
        """Predict the frames after `context` [B, context_length, C, H, W] in -1..1, with `items` [B, M, width]."""
        *skips, features = self.unet.encode(context)
        queries = functional.normalize(features.float().flatten(2).mT, dim=2)
        read_items = (queries @ items.mT).softmax(dim=2) @ items
        features = torch.cat([queries, read_items], dim=2).mT.unflatten(2, features.shape[2:])
        return MNADOutput(self.unet.decode(features, skips, context[:, -1]), queries)

    def training_step(self, batch: ClipBatch, batch_index: int) -> Tensor:
        clips = select_frames(batch.frames, self.hparams["context_length"] + 1, self.hparams["channels"])
        if batch_index % STATISTICS_INTERVAL_STEPS == 0:
            self._update_term_statistics(clips)
        frames = 2 * sample_motion_crops(clips, self.hparams["crop_size"], self.hparams["crops_per_clip"]) - 1
        items = self.memory_items.clone().expand(len(frames), -1, -1)  # the buffer changes before the backward pass
        predictions, queries = self(frames[:, :-1], items)
        nearest_items, second_items = find_nearest_items(queries, items)
        intensity = compute_l2_loss(predictions, frames[:, -1])
        compactness = compute_l2_loss(queries, nearest_items)
        separateness = functional.triplet_margin_loss(queries, nearest_items, second_items, margin=SEPARATENESS_MARGIN)
        self.log_dict({"intensity": intensity, "compactness": compactness, "separateness": separateness})
        self.memory_items.copy_(update_items(queries.detach().flatten(0, 1)[None], items[:1])[0])
        return (
            intensity
            + self.hparams["compactness_weight"] * compactness
            + self.hparams["separateness_weight"] * separateness
        )

    @torch.no_grad()
    def _update_term_statistics(self, clips: Tensor) -> None:
        """Update the moving mean and variance of the score's terms with whole frames, in evaluation mode."""
        self.unet.eval()
        terms, _ = self.compute_score_terms(clips)
        self.unet.train()
        self.statistics_batch_count += 1
        momentum = (1 / self.statistics_batch_count).clamp(min=STATISTICS_MOMENTUM)
        self.term_means.lerp_(terms.mean(dim=0), momentum)
        self.term_variances.lerp_((terms - self.term_means).square().mean(dim=0), momentum)

    def compute_score_terms(self, clips: Tensor) -> tuple[Tensor, Tensor]:
        """Score the last frames of `clips` [B, T, C, H, W] in 0..1. Each clip updates its own copy of the memory.

        Returns:
            [B, 2], the negative PSNR and the mean squared distance from the queries to their nearest items, and the
            squared errors [B, H, W].
        """
        window_length = self.hparams["context_length"] + 1
        frames = 2 * select_frames(clips, max(clips.shape[1], window_length), self.hparams["channels"]) - 1
        items = self.memory_items.expand(len(frames), -1, -1)
        for end_index in range(window_length, frames.shape[1] + 1):
            window = frames[:, end_index - window_length : end_index]
            predictions, queries = self(window[:, :-1], items)
            squared_errors = ((predictions - window[:, -1]) / 2).square().mean(dim=1)
            if end_index < frames.shape[1]:
                is_normal = compute_weighted_error(squared_errors) <= self.hparams["update_threshold"]
                items = torch.where(is_normal[:, None, None], update_items(queries, items), items)
        distances = (queries - find_nearest_items(queries, items)[0]).square().sum(dim=2).mean(dim=1)
        return torch.stack([-compute_psnr(squared_errors.mean(dim=(1, 2))), distances], dim=1), squared_errors

    def validation_step(self, batch: ClipBatch, batch_index: int) -> None:
        _, squared_errors = self.compute_score_terms(batch.frames)
        self.log("val/loss", squared_errors.mean(), batch_size=len(squared_errors), sync_dist=True)

    def predict_step(self, batch: ClipBatch, batch_index: int = 0) -> tuple[Tensor, Tensor]:
        """Return the weighted sum [B] of the standardized terms, and the squared errors [B, H, W]."""
        terms, squared_errors = self.compute_score_terms(batch.frames)
        # The paper scales each term by its range in the test video, which depends on later frames.
        negative_psnr, distances = ((terms - self.term_means) / (self.term_variances + STATISTICS_EPSILON).sqrt()).T
        return torch.lerp(distances, negative_psnr, self.hparams["psnr_weight"]), squared_errors

    def test_step(self, batch: ClipBatch, batch_index: int) -> Tensor:
        scores, _ = self.predict_step(batch)
        return scores

    def configure_optimizers(self) -> Any:
        return create_optimizer_config(torch.optim.Adam(self.parameters(), self.hparams["learning_rate"]), self.trainer)

    def configure_callbacks(self) -> pl.Callback:
        return EvaluationCallback()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        store_method_name(checkpoint, type(self))


def find_nearest_items(queries: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
    """Return the nearest and the second nearest of `items` [B, M, width] for each of `queries` [B, K, width]."""
    indices = (queries @ items.mT).topk(2, dim=2).indices
    return items.take_along_dim(indices[..., :1], dim=1), items.take_along_dim(indices[..., 1:], dim=1)


def update_items(queries: Tensor, items: Tensor) -> Tensor:
    """Return `items` [B, M, width] after each has added the `queries` [B, K, width] that are nearest to it."""
    similarities = (queries @ items.mT).float()
    is_nearest = functional.one_hot(similarities.argmax(dim=2), items.shape[1]).bool()
    weights = similarities.softmax(dim=1).where(is_nearest, 0)
    weights = functional.normalize(weights, p=torch.inf, dim=1)  # the nearest query of an item gets the weight 1
    return functional.normalize(items + weights.mT @ queries, dim=2)


def compute_weighted_error(squared_errors: Tensor) -> Tensor:
    """Return the mean [B] of `squared_errors` [B, H, W], weighted by 1 - exp(-error) to emphasize large errors."""
    errors = squared_errors.flatten(1)
    return (functional.normalize(-torch.expm1(-errors), p=1, dim=1) * errors).sum(dim=1)
