"""The training and validation steps of both stages (section 1.5)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from vadbench.datamodules.types import Video
from vadbench.lightning_modules.components.cubes import (
    CUBE_LENGTH,
)
from vadbench.lightning_modules.components.training_steps import (
    attach_unused_parameters,
    count_epoch_steps,
    synchronize_scheduler,
)
from vadbench.lightning_modules.sp_mlmegan.batches import CubeBatch, CubeBatches
from vadbench.lightning_modules.sp_mlmegan.losses import (
    compute_discriminator_loss,
    compute_generator_terms,
    compute_prediction_loss,
    sum_generator_terms,
)
from vadbench.lightning_modules.sp_mlmegan.optimization import StagePosition, StageSchedule, create_optimizer
from vadbench.lightning_modules.sp_mlmegan.prediction import WINDOW_LENGTH, TwoStagePredictor
from vadbench.lightning_modules.sp_mlmegan.preprocessing import (
    PatchGrid,
    convert_grid_to_image,
)


class TwoStageTraining(TwoStagePredictor):
    """The training behavior of `SPMLMEGAN`: every epoch trains the first stage, and then the second as a GAN."""

    splits_batches = True
    discriminator: nn.Sequential
    _schedule: StageSchedule

    def training_batches(self, videos: Sequence[Video]) -> DataLoader[CubeBatch]:
        recipe_step_count = self.hparams.first_steps + self.hparams.second_steps
        batch_count, batch_size = self.split_recipe(recipe_step_count, self.hparams.batch_size)
        batches: Any = CubeBatches(self.extract_blocks(videos), batch_count, batch_size, self.draw_seed)
        return DataLoader(batches, batch_size=None)

    def configure_optimizers(self) -> Any:
        networks = (self.first_stage, self.second_stage, self.discriminator)
        return create_optimizer(networks, self.hparams.learning_rate, self._locate_step, self.can_fuse_optimizer)

    def on_train_start(self) -> None:
        """Divide the steps that the Trainer allows between the stages."""
        super().on_train_start()
        epoch_step_count = count_epoch_steps(self.trainer)
        total_step_count = self.get_planned_step_count(epoch_step_count)
        self._schedule = StageSchedule(self._schedule.first_stage_fraction, epoch_step_count, total_step_count)
        synchronize_scheduler(self.trainer)

    def training_step(self, cubes: CubeBatch, batch_index: int) -> Tensor:
        frames, flow = self.preprocess_cubes(cubes)
        if self._locate_step(self.global_step).is_first_stage:
            loss = self._compute_first_stage_loss(frames)
        else:
            loss = self._compute_second_stage_loss(frames, flow)
        if self.trainer.world_size > 1:
            return attach_unused_parameters(loss, self._get_frozen_networks().parameters())
        return loss

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        """Discard the zero gradients that DDP needs, with which Adam would update the networks of the other stage."""
        if self.trainer.world_size > 1:
            self._get_frozen_networks().zero_grad()

    def validation_step(self, cubes: CubeBatch, batch_index: int) -> None:
        """Log the intensity and gradient losses of both predictions of frame 8, which is comparable across stages."""
        frames, flow = self.preprocess_cubes(cubes)
        predictions = self(frames[..., :-1, :], flow)
        target = frames[..., -1:, :]
        first_loss = compute_prediction_loss(predictions.first_stage[..., -1:, :], target, self.hparams.patch)
        second_loss = compute_prediction_loss(predictions.second_stage, target, self.hparams.patch)
        self.log("val/loss", first_loss + second_loss, prog_bar=True, batch_size=len(frames), sync_dist=True)

    def _has_stepped(self, network: nn.Module) -> bool:
        """Return True if the Trainer's optimizer has updated `network`, also before the fit was resumed."""
        optimizers = [] if self._trainer is None else self.trainer.optimizers
        return any(next(network.parameters()) in optimizer.state for optimizer in optimizers)

    def _locate_step(self, global_step: int) -> StagePosition:
        return self._schedule.locate_step(global_step)

    def _get_frozen_networks(self) -> nn.ModuleList:
        """Return the networks that the current step does not train."""
        if self._locate_step(self.global_step).is_first_stage:
            return nn.ModuleList([self.second_stage, self.discriminator])
        return nn.ModuleList([self.first_stage])

    def _compute_first_stage_loss(self, frames: PatchGrid) -> Tensor:
        """Return and log the loss of a random one of the four windows (section 1.5.1)."""
        start = int(torch.randint(CUBE_LENGTH - WINDOW_LENGTH, ()))
        predictions = self(frames[..., start : start + WINDOW_LENGTH, :])
        loss = compute_prediction_loss(
            predictions.first_stage, frames[..., start + WINDOW_LENGTH :, :], self.hparams.patch
        )
        self.log("first", loss)
        return loss

    def _compute_second_stage_loss(self, frames: PatchGrid, flow: PatchGrid) -> Tensor:
        """Return the sum of the generator's and the discriminator's loss (section 1.5.2), and log their terms.

        Each of the two has a gradient only for its own network.
        """
        predictions = self(frames[..., :-2, :], flow)  # the second stage needs no first prediction of frame 8
        predicted = convert_grid_to_image(predictions.second_stage, self.hparams.patch)
        target = convert_grid_to_image(frames[..., -1:, :], self.hparams.patch)

        self.discriminator.requires_grad_(False)
        losses = compute_generator_terms(predicted, target, predictions.addressing_weights, self._run_discriminator)
        generator_loss = sum_generator_terms(
            losses, self.hparams.intensity_weight, self.hparams.entropy_weight, self.hparams.adversarial_weight
        )

        self.discriminator.requires_grad_(True)
        discriminator_loss = compute_discriminator_loss(predicted, target, self._run_discriminator)

        self.log("second", generator_loss)
        self.log_dict(losses | {"discriminator": discriminator_loss})
        return generator_loss + discriminator_loss

    def _run_discriminator(self, images: Tensor) -> Tensor:
        with self.autocast():
            return self.discriminator(images).float()
