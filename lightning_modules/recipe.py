"""How a method trains: one epoch is its recipe, every step is seeded, and calibration follows the last step."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import pytorch_lightning as pl
import torch
from pytorch_lightning.trainer.states import TrainerFn
from pytorch_lightning.utilities import move_data_to_device
from pytorch_lightning.utilities.seed import isolate_rng
from torch import Tensor, nn

from vadbench.datamodules.types import TrainingBatches
from vadbench.errors import InputError, InvalidValueError

RANK_SEED_STRIDE = 10**7  # exceeds any step count, so that two DDP processes never use the same seed


class _PlaceholderParameter(nn.Module):
    """DDP refuses a module without a trainable parameter. This one is neither saved nor loaded."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(()))

    def _save_to_state_dict(self, *_: Any) -> None:
        """Save nothing."""

    def _load_from_state_dict(self, *_: Any) -> None:
        """Load nothing."""


class RecipeModule(pl.LightningModule):
    """The training behavior of `Method`.

    Without `max_epochs` and `max_steps`, a Trainer runs one epoch.

    Attributes:
        splits_batches: Whether DDP processes train on different samples, so that `bench --ddp` speeds training up.
        consumed_batch_count: The number of training batches that have been started, over all epochs.
        draw_seed: The seed that, together with the step index, determines all random numbers of a training step.
        calibration_metrics: What the latest `calibrate` returned.
    """

    splits_batches: ClassVar[bool] = False

    def __init__(self) -> None:
        super().__init__()
        self.consumed_batch_count = 0
        self.draw_seed = int(torch.randint(2**31, ()))
        self.calibration_metrics: dict[str, float] = {}
        self._is_calibration_outdated = False
        self._is_calibration_deferred = False

    def training_batches(self, videos: Sequence[Any]) -> TrainingBatches | None:
        """Return the samples of one epoch. It is also called with the validation videos, for `validation_step`.

        Returns:
            A Dataset of samples, which is shuffled and batched with the DataModule's `batch_size`; a DataLoader; a
            sequence of ready batches, all of which every DDP process gets in order; or None for the standard clips.
            The default is the standard clips, or one placeholder batch if the class has no `training_step`.
        """
        return None if self._overrides("training_step") else [0]

    def calibrate(self, videos: Sequence[Any]) -> Mapping[str, float] | None:
        """Fit whatever needs no gradients to the training videos, and optionally return metrics for the record.

        It runs in evaluation mode after the last step, and before each checkpoint. It may therefore run many times,
        and must not change anything that `training_step` reads.
        """
        return None

    def training_step(self, batch: Any, batch_index: int) -> Tensor | None:
        self.count_step()
        return None

    def configure_optimizers(self) -> Any:
        self.automatic_optimization = False
        return None

    def count_step(self) -> None:
        """Advance `global_step` in a step without gradients. Lightning saves no checkpoint while it is 0."""
        optimizer: Any = self.optimizers()
        optimizer.zero_grad()
        optimizer.step()

    def get_planned_step_count(self, recipe_step_count: int) -> int:
        """Return the number of optimizer steps under the Trainer's limits, over which a schedule should run.

        It is `recipe_step_count` outside `Trainer.fit`, and if the training has no end.
        """
        step_count = self.trainer.estimated_stepping_batches if self._is_fitting else 0
        return int(step_count) if 0 < step_count < math.inf else recipe_step_count

    @property
    def can_fuse_optimizer(self) -> bool:
        """False under the Trainer's mixed precision, where Lightning cannot clip the gradients of a fused optimizer."""
        return self._trainer is None or not self._trainer.precision.endswith("mixed")

    def split_recipe(self, step_count: int, batch_size: int) -> tuple[int, int]:
        """Return the number and size of batches that, shared among the DDP processes, give the recipe's steps."""
        process_count = self._trainer.world_size if self._trainer else 1
        if batch_size % process_count:
            raise InvalidValueError(f"a batch of {batch_size} cannot be split evenly among {process_count} processes")
        return step_count * process_count, batch_size // process_count

    def own_part(self, batch: Tensor, dim: int = 0) -> Tensor:
        """Return this DDP process's shard along `dim` of a ready batch, which every process gets."""
        _, shard_size = self.split_recipe(1, batch.shape[dim])
        return batch.narrow(dim, self.global_rank * shard_size, shard_size)

    @property
    def has_validation_step(self) -> bool:
        """Whether the class validates on batches of its own, instead of on whole videos."""
        return self._overrides("validation_step")

    def validation_step(self, video: Any, batch_index: int) -> Any:
        """Log the loss of a whole validation video as `val/loss`. An override gets batches instead."""
        if self.trainer.sanity_checking:  # an untrained method may be unable to score
            return
        self.update_calibration()
        losses = self._compute_frame_losses(video)
        if len(losses):
            self.log("val/loss", losses.mean().to(self.device), batch_size=len(losses), prog_bar=True, sync_dist=True)

    def _compute_frame_losses(self, video: Any) -> Tensor:
        """Return the validation losses of a video, [frame]."""
        raise NotImplementedError

    @pl.LightningModule.trainer.setter  # type: ignore[attr-defined]
    def trainer(self, trainer: pl.Trainer | None) -> None:
        pl.LightningModule.trainer.fset(self, trainer)  # type: ignore[attr-defined]
        # Before any hook runs, Lightning replaces a missing limit with max_epochs=1000.
        if trainer and self._is_fitting and trainer.max_epochs is None and trainer.max_steps == -1:
            trainer.fit_loop.max_epochs = max(trainer.min_epochs or 1, 1)

    def setup(self, stage: str) -> None:
        if stage == TrainerFn.FITTING and self.trainer.world_size > 1:
            self.draw_seed = self.trainer.strategy.broadcast(self.draw_seed)  # an unseeded script has one per process
            if not any(parameter.requires_grad for parameter in self.parameters()):
                self.ddp_placeholder = _PlaceholderParameter()

    def on_fit_start(self) -> None:
        self.train()
        if self.trainer.ckpt_path is None:
            self.consumed_batch_count = 0
        self._is_calibration_outdated = self._overrides("calibrate")
        has_videos = hasattr(self.trainer.datamodule, "train_videos")
        if self._is_calibration_outdated and not self._is_calibration_deferred and not has_videos:
            raise InputError(
                f"{type(self).__name__} calibrates on the training videos: use Trainer.fit(method, datamodule=data)"
            )

    def on_train_batch_start(self, batch: Any, batch_index: int) -> None:
        # Seeding every step makes a resumed run sample the same noise as an uninterrupted one.
        torch.manual_seed(self.draw_seed + self.consumed_batch_count + RANK_SEED_STRIDE * self.global_rank)
        self.consumed_batch_count += 1
        if self._overrides("training_step"):
            self._is_calibration_outdated = self._overrides("calibrate")

    def on_train_end(self) -> None:
        self.update_calibration()

    def on_fit_end(self) -> None:
        self.update_calibration()  # a limit of 0 skips `on_train_end`
        if hasattr(self, "ddp_placeholder"):
            del self.ddp_placeholder

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.update_calibration():
            checkpoint["state_dict"] = self.state_dict()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Continue an epoch that `max_steps` or an early stop has ended. Lightning would count it as complete."""
        loop_state = checkpoint.get("loops", {}).get("fit_loop")
        if self._is_fitting and loop_state and not loop_state["epoch_loop.batch_progress"]["is_last_batch"]:
            for counts in loop_state["epoch_progress"].values():
                counts["processed"] = counts["completed"] = max(counts["started"] - 1, 0)

    def update_calibration(self) -> bool:
        """Call `calibrate` if the method has been trained since the last call, and return True if it was called."""
        if not self._is_calibration_outdated or self._is_calibration_deferred:
            return False
        videos = self.trainer.datamodule.train_videos
        training_modes = {module: module.training for module in self.modules()}
        with isolate_rng(include_cuda=self.on_gpu), torch.no_grad(), self.disable_autocast():
            torch.manual_seed(self.draw_seed + (self.consumed_batch_count if self._overrides("training_step") else 0))
            self.eval()
            metrics = self.calibrate(videos) or {}
        for module, is_training in training_modes.items():
            module.training = is_training
        if self.trainer.world_size > 1:  # the processes may differ in buffers, such as batch statistics
            self.load_state_dict(self.trainer.strategy.broadcast(move_data_to_device(self.state_dict(), "cpu")))
        self.calibration_metrics = {name: float(value) for name, value in metrics.items()}
        self._is_calibration_outdated = False
        return True

    @contextmanager
    def defer_calibration(self) -> Iterator[None]:
        """Do not calibrate in this context, such as for a checkpoint that only serves to resume the training."""
        self._is_calibration_deferred = True
        try:
            yield
        finally:
            self._is_calibration_deferred = False

    def disable_autocast(self) -> torch.autocast:
        """Return a context in which the Trainer's mixed precision does not apply."""
        return torch.autocast(self.device.type, enabled=False)

    @property
    def _is_fitting(self) -> bool:
        return self._trainer is not None and self._trainer.state.fn == TrainerFn.FITTING

    def _overrides(self, hook_name: str) -> bool:
        return getattr(type(self), hook_name) is not getattr(RecipeModule, hook_name)
