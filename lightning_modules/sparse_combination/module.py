"""The method of Wang, Miao and Zhang (2020): autoencoder codes, scored by self-updating sparse combinations."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, validate_call
from torch import Tensor, nn
from torch.nn import functional

from vadbench.datamodules.types import Video
from vadbench.lightning_modules.components.patch_sampling.maps import SpatialNormalizer
from vadbench.lightning_modules.components.patch_sampling.method import PatchMethod
from vadbench.lightning_modules.components.patch_sampling.sampler import Patches, PatchSampler
from vadbench.lightning_modules.components.patch_sampling.selectors import ForegroundSelector
from vadbench.lightning_modules.components.sample_cache import SampleCache
from vadbench.lightning_modules.components.training_steps import (
    count_epoch_steps,
    synchronize_scheduler,
)
from vadbench.lightning_modules.sparse_combination.autoencoder import DOWNSAMPLING_FACTOR, ENCODER_CHANNELS, Autoencoder
from vadbench.lightning_modules.sparse_combination.batches import BlockBatches
from vadbench.lightning_modules.sparse_combination.combinations import (
    Combinations,
    Residual,
    Weighting,
    apply_usage_weights,
    update_usage_counts,
)

BLOCK_FRAME_COUNT = 3  # the previous, current and next frame
# Indices into the three inputs: gray levels, backward gradient and forward gradient.
STREAM_INDICES = {"both": [0, 1, 2], "appearance": [0], "motion": [1, 2]}
INFERENCE_BATCH_SIZE = 16  # small enough for the first layer's output to fit in the CPU cache
GRAY_STD_PER_CONTRAST = 4  # the approximate ratio of a block's standard deviation to its contrast
LEARNING_RATE_DECAY = 0.1  # applied to the second half of the gradient steps


class SparseCombination(PatchMethod):
    """Encodes foreground blocks with three autoencoders, and scores the codes by weighted reconstruction error.

    The defaults are the `cpu` recipe. See docs/methods/sparse-combination.md.

    Args:
        height: Taller frames are downscaled to this height, in pixels.
        window: Side length of a foreground window before it is resized to a block, in pixels.
        min_foreground_ratio: The foreground fraction that a window must exceed.
        background_frames: History length of the MOG2 background model. Stationary objects soon become background.
        blur: Standard deviation of the Gaussian blur before differencing, in pixels. 0 disables it.
        contrast_floor: Floor of the spatial gradient by which a block is divided, in gray levels per pixel. None
            disables contrast normalization.
        normalize_by_location: Divide the temporal gradients by their mean magnitude near the same position.
        block: Side length of the autoencoders' input, in pixels.
        streams: The inputs: `appearance` (gray levels), `motion` (backward and forward gradient) or `both`.
        appearance_weight: Standard deviation of the gray-level code, relative to that of each gradient code.
        train_frames: Approximate number of training frames from which blocks are sampled.
        epochs: Number of passes over the training blocks, unless `max_steps` is reached first.
        max_steps: Maximum number of gradient steps. None for no limit.
        batch_size: Number of blocks per gradient step.
        learning_rate: Initial learning rate of Adam. It is divided by 10 after half of the steps.
        components: Number of principal components that span the combinations.
        vectors: Number of basis vectors in a combination.
        error_bound: λ, the squared reconstruction error below which a combination fits a training block.
        feature_length: Root mean square norm of the centered features, which sets the scale of `error_bound`.
        max_combinations: Maximum number of combinations.
        weights: Usage weights of the combinations: `none`, `fixed` after training, or `self-updating` in a video.
        update_threshold: μ, the maximum weighted error of a block that updates the weights.
        smoothing: Spatial standard deviation of the score smoothing, as a fraction of the frame height.
        smoothing_frames: Number of frames on each side that contribute to a frame's anomaly map.
        smoothing_pseudocount: Weight of a zero score in the smoothed mean, in blocks per frame.
        normalize_errors_by_location: Divide a block's score by the mean training error near the same position.
        residual: `whole` is the paper's error. `projected` omits the part outside the principal components.
    """

    paper_protocol = "raw"
    scoring_settings = ("weights", "update_threshold", "smoothing", "smoothing_frames", "smoothing_pseudocount")
    code_mean: Tensor  # [stream, code]
    stream_scales: Tensor  # [stream, 1]

    @validate_call
    def __init__(
        self,
        height: Annotated[int, Field(ge=16)] = 240,
        window: Annotated[int, Field(ge=8)] = 24,
        min_foreground_ratio: Annotated[float, Field(ge=0, lt=1)] = 0.12,
        background_frames: PositiveInt = 50,
        blur: NonNegativeFloat = 1,
        contrast_floor: PositiveFloat | None = 6,
        normalize_by_location: bool = True,
        block: Annotated[int, Field(ge=DOWNSAMPLING_FACTOR, multiple_of=DOWNSAMPLING_FACTOR)] = 64,
        streams: Literal["both", "appearance", "motion"] = "both",
        appearance_weight: PositiveFloat = 0.3,
        train_frames: PositiveInt = 1200,
        epochs: PositiveInt = 200,
        max_steps: PositiveInt | None = 400,
        batch_size: PositiveInt = 8,
        learning_rate: PositiveFloat = 1e-3,
        components: PositiveInt = 384,
        vectors: PositiveInt = 300,
        error_bound: PositiveFloat = 0.04,
        feature_length: PositiveFloat = 0.55,
        max_combinations: PositiveInt = 4,
        weights: Weighting = "self-updating",
        update_threshold: NonNegativeFloat = 0.02,
        smoothing: PositiveFloat = 0.04,
        smoothing_frames: NonNegativeInt = 4,
        smoothing_pseudocount: PositiveFloat = 1.5,
        normalize_errors_by_location: bool = False,
        residual: Residual = "whole",
    ) -> None:
        super().__init__(BLOCK_FRAME_COUNT, smoothing, smoothing_frames, smoothing_pseudocount)
        self.save_hyperparameters()
        self.models_one_scene = normalize_by_location or normalize_errors_by_location
        self.frames_per_batch = batch_size * BLOCK_FRAME_COUNT
        self._sample_cache: SampleCache[Patches] = SampleCache()
        self._decay_step = math.inf  # depends on the blocks and on the Trainer, so `on_train_start` sets it
        stream_count = len(STREAM_INDICES[streams])
        code_size = ENCODER_CHANNELS[-1] * (block // DOWNSAMPLING_FACTOR) ** 2
        self.gradient_normalizer = SpatialNormalizer()
        self.error_normalizer = SpatialNormalizer() if normalize_errors_by_location else None
        self.autoencoders = nn.ModuleList(Autoencoder() for _ in range(stream_count))
        self.register_buffer("code_mean", torch.zeros(stream_count, code_size))
        self.register_buffer("stream_scales", torch.ones(stream_count, 1))
        self.combinations = Combinations(
            stream_count * code_size, components, vectors, max_combinations, residual=residual
        )

    def forward(self, blocks: Patches) -> Tensor:
        """Return the unweighted reconstruction errors E of equation 10, [block, combination]."""
        return self.combinations(self._normalize_codes(self.encode_blocks(blocks)), blocks.positions)

    def encode_blocks(self, blocks: Patches) -> Tensor:
        """Return the autoencoders' codes, float32 [block, stream, code]."""
        encoders = [autoencoder.get_submodule("encoder") for autoencoder in self.autoencoders]
        batch_size = INFERENCE_BATCH_SIZE * self.execution.batch_factor
        codes = [self.code_mean.new_empty(0, *self.code_mean.shape)]  # `blocks` may be empty
        for start in range(0, blocks.size, batch_size):
            inputs = self._prepare_inputs(blocks.select_subset(slice(start, start + batch_size)))
            with self.autocast():
                stream_codes = [encoder(stream).flatten(1) for encoder, stream in zip(encoders, inputs, strict=True)]
            codes.append(torch.stack(stream_codes, dim=1).float())
        return torch.cat(codes)

    def _prepare_inputs(self, blocks: Patches) -> tuple[Tensor, ...]:
        """Return the normalized input of every autoencoder, [block, 1, size, size]."""
        contrast_floor = self.hparams.contrast_floor
        gray = blocks.pixels[:, 1:2]
        gray_scale = GRAY_STD_PER_CONTRAST * blocks.compute_contrast(contrast_floor)
        gray = (gray - gray.mean(dim=(2, 3), keepdim=True)) / gray_scale
        gradients = self.gradient_normalizer(blocks.compute_temporal_gradients(contrast_floor), blocks.positions)
        inputs = torch.cat([gray, gradients], dim=1)[:, STREAM_INDICES[self.hparams.streams]]
        return functional.interpolate(inputs, self.hparams.block, mode="bilinear").split(1, dim=1)

    def _normalize_codes(self, codes: Tensor) -> Tensor:
        """Center and scale `codes` [block, stream, code], and concatenate the streams to [block, feature]."""
        return ((codes - self.code_mean) * self.stream_scales).flatten(1)

    def create_sampler(self) -> PatchSampler:
        return PatchSampler(
            ForegroundSelector(self.hparams.window, self.hparams.min_foreground_ratio, self.hparams.background_frames),
            max_height=self.hparams.height,
            blur_sigma=self.hparams.blur,
            patch_frame_count=BLOCK_FRAME_COUNT,
            patch_size=self.hparams.window,
        )

    def training_batches(self, videos: Sequence[Video]) -> BlockBatches:
        blocks = self._sample_blocks(videos)
        if self._trainer is None or self.trainer.training:  # otherwise these are the validation videos
            self._fit_gradient_normalizer(blocks)
        batch_count = self.hparams.epochs * math.ceil(blocks.size / self.hparams.batch_size)
        if self.hparams.max_steps is not None:
            batch_count = min(batch_count, self.hparams.max_steps)
        return BlockBatches(blocks, self.hparams.batch_size, batch_count, self.draw_seed)

    def _sample_blocks(self, videos: Sequence[Video]) -> Patches:
        return self._sample_cache.get_samples(
            videos, lambda: Patches.concatenate(self.sample_training_patches(videos, self.hparams.train_frames))
        )

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.Adam(self.parameters(), lr=self.hparams.learning_rate, fused=self.can_fuse_optimizer)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, self._compute_learning_rate_factor)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def _compute_learning_rate_factor(self, step: int) -> float:
        return 1 if step < self._decay_step else LEARNING_RATE_DECAY

    def _fit_gradient_normalizer(self, blocks: Patches) -> None:
        """Fit the gradient normalizer, which the autoencoders' inputs depend on, to the training blocks."""
        self.gradient_normalizer.reset()
        if self.hparams.normalize_by_location:
            gradients = blocks.compute_temporal_gradients(self.hparams.contrast_floor)
            self.gradient_normalizer.update(gradients.to(self.device), blocks.positions.to(self.device))

    def on_train_start(self) -> None:
        """Schedule the decay after half of the Trainer's steps or, if they are unlimited, of the first epoch."""
        super().on_train_start()
        self._decay_step = self.get_planned_step_count(count_epoch_steps(self.trainer)) / 2
        synchronize_scheduler(self.trainer)

    def training_step(self, blocks: Patches, batch_index: int) -> Tensor:
        loss = self._compute_reconstruction_loss(blocks)
        self.log("loss", loss)
        return loss

    def validation_step(self, blocks: Patches, batch_index: int) -> None:
        loss = self._compute_reconstruction_loss(blocks)
        self.log("val/loss", loss, prog_bar=True, batch_size=blocks.size, sync_dist=True)

    def _compute_reconstruction_loss(self, blocks: Patches) -> Tensor:
        with self.disable_autocast():
            inputs = self._prepare_inputs(blocks)
        with self.autocast():
            outputs = [autoencoder(stream) for autoencoder, stream in zip(self.autoencoders, inputs, strict=True)]
        return (torch.cat(outputs, dim=1).float() - torch.cat(inputs, dim=1)).square().mean()

    def teardown(self, stage: str) -> None:
        super().teardown(stage)
        self._sample_cache.clear()

    def calibrate(self, videos: Sequence[Video]) -> dict[str, float]:
        """Fit the code normalization, the combinations and the error normalizer to all training blocks."""
        blocks = self._sample_blocks(videos).to(self.device)
        codes = self.encode_blocks(blocks)
        stream_weights = codes.new_tensor([self.hparams.appearance_weight, 1, 1])[STREAM_INDICES[self.hparams.streams]]
        stream_stds = codes.var(dim=0, correction=0).sum(dim=1).sqrt().clamp(min=1e-6)
        target_stds = self.hparams.feature_length * stream_weights / stream_weights.norm()
        self.code_mean.copy_(codes.mean(dim=0))
        self.stream_scales.copy_((target_stds / stream_stds)[:, None])
        features = self._normalize_codes(codes)
        metrics = self.combinations.fit(features, blocks.positions, self.hparams.error_bound, self.draw_seed)
        if self.error_normalizer is not None:
            min_errors = self.combinations(features, blocks.positions).amin(dim=1, keepdim=True).float()
            self.error_normalizer.reset()
            self.error_normalizer.update(min_errors, blocks.positions)
        return metrics

    def score_samples(
        self, patches_by_frame: list[Patches], online_counts: Tensor | None
    ) -> tuple[Sequence[Tensor], Tensor | None]:
        """Score every block by its minimum weighted error. `online_counts` [combination] is the usage in this video."""
        errors = self(Patches.concatenate(patches_by_frame))
        errors_by_frame = errors.split([blocks.size for blocks in patches_by_frame])
        scores_by_frame, online_counts = self._reduce_errors(errors_by_frame, online_counts)
        if self.error_normalizer is not None:
            scores_by_frame = [
                scores * self.error_normalizer.compute_gains(blocks.positions)
                for scores, blocks in zip(scores_by_frame, patches_by_frame, strict=True)
            ]
        return scores_by_frame, online_counts

    def _reduce_errors(
        self, errors_by_frame: Sequence[Tensor], online_counts: Tensor | None
    ) -> tuple[list[Tensor], Tensor | None]:
        """Return the minimum weighted errors (equation 10), updating the counts after every frame (equation 9)."""
        if self.hparams.weights == "none":
            return [errors.amin(dim=1) for errors in errors_by_frame], None
        training_counts = self.combinations.usage_counts[0]
        if online_counts is None:
            online_counts = torch.zeros_like(training_counts, dtype=errors_by_frame[0].dtype)
        scores_by_frame = []
        for errors in errors_by_frame:
            scores, best_indices = apply_usage_weights(errors, training_counts + online_counts).min(dim=1)
            scores_by_frame.append(scores)
            if self.hparams.weights == "self-updating":
                confident_indices = best_indices[scores <= self.hparams.update_threshold]
                online_counts = update_usage_counts(online_counts, confident_indices, int(training_counts.sum()))
        return scores_by_frame, online_counts
