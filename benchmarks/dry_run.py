"""A trial of a plain module on one batch, which reports its mistakes before a long training."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.model_helpers import is_overridden
from pytorch_lightning.utilities.seed import isolate_rng

from vadbench.benchmarks.checkpoints import overrides_checkpoint_loader
from vadbench.benchmarks.prediction_checks import SAMPLE_CLIP_COUNT, create_sample_batch, validate_predictions
from vadbench.benchmarks.tracking.disabled_logger import DisabledWandbLogger
from vadbench.benchmarks.training import suppress_lightning_warnings
from vadbench.datamodules.base import VideoDataModule
from vadbench.errors import InputError
from vadbench.filesystem import create_temporary_directory
from vadbench.lightning_modules.base import Method
from vadbench.lightning_modules.execution import select_device
from vadbench.lightning_modules.plain_module import (
    explain_step_errors,
    validate_predict_step,
)

# The options that a module's steps or learning-rate schedule can depend on.
TRAINER_OPTION_NAMES = ("precision", "max_epochs", "max_steps", "limit_train_batches")
FINAL_HOOK_NAMES = ("on_train_epoch_end", "on_train_end", "on_fit_end")
LOADING_HOOK_NAMES = ("on_save_checkpoint", "on_load_checkpoint", "load_state_dict", "_load_from_state_dict")

logger = logging.getLogger("vadbench")


def validate_plain_module(
    build_module: Callable[[], pl.LightningModule],
    data: VideoDataModule,
    trainer_options: dict[str, Any] | None = None,
    use_training: bool = True,
) -> None:
    """Run a temporary module's training, validation and prediction steps once. The random state is not changed.

    Args:
        build_module: Returns the module. Nothing is checked if it is a `Method`.
        data: The DataModule, with the job's options. Only its training and validation videos are used.
        trainer_options: The job's Trainer arguments.
        use_training: False for a module that is already trained.

    Raises:
        InputError: A step fails, or `predict_step` returns invalid values. The message says what to change.
    """
    with isolate_rng():
        module = build_module()
        if isinstance(module, Method):
            return
        validate_predict_step(type(module))
        batch = create_sample_batch(data, SAMPLE_CLIP_COUNT)
        if use_training and is_overridden("training_step", module):
            frames_shape = (data.clip_options.batch_size, *batch.frames.shape[1:])
            with explain_step_errors(f"training {type(module).__name__} on one batch", frames_shape):
                run_first_training_step(module, data, trainer_options or {}, validation_step_count=1)
            _validate_state_keys(module, build_module())
        else:
            module.configure_model()
        try:
            validate_predictions(module.to(select_device()).eval(), batch, data.task)
        except InputError as error:
            if not (use_training and any(is_overridden(name, module) for name in FINAL_HOOK_NAMES)):
                raise
            logger.warning("Training continues, because predict_step may need the end of training, but %s", error)


class _FirstStepFinishedError(Exception):
    """Ends a trial without the module's end-of-training hooks, which may need more than one batch."""


class _StopAfterFirstStep(pl.Callback):
    def on_train_batch_end(self, *arguments: Any) -> None:
        raise _FirstStepFinishedError


def run_first_training_step(
    module: pl.LightningModule, data: VideoDataModule, trainer_options: dict[str, Any], validation_step_count: int
) -> None:
    """Start a training of the real length in this process, and abandon it after its first batch."""
    options = {name: trainer_options[name] for name in TRAINER_OPTION_NAMES if name in trainer_options}
    if "max_steps" not in options:
        options.setdefault("max_epochs", 1)
    with create_temporary_directory() as directory, suppress_lightning_warnings(), suppress(_FirstStepFinishedError):
        trainer = pl.Trainer(
            accelerator=select_device().type,
            devices=1,
            plugins=[LightningEnvironment()],
            default_root_dir=directory,
            logger=DisabledWandbLogger(directory),  # a module may be written for --wandb
            callbacks=[_StopAfterFirstStep()],
            num_sanity_val_steps=validation_step_count,
            enable_progress_bar=False,
            enable_model_summary=False,
            **options,
        )
        trainer.fit(module, datamodule=data.with_options(data.clip_options.model_copy(update={"num_workers": 0})))
    module.trainer = None


def _validate_state_keys(trained_module: pl.LightningModule, new_module: pl.LightningModule) -> None:
    """Raise `InputError` if training has added state that a new module could not load from a checkpoint."""
    new_module.configure_model()
    added_keys = trained_module.state_dict().keys() - new_module.state_dict().keys()
    has_loading_code = any(
        is_overridden(name, new_module) for name in LOADING_HOOK_NAMES
    ) or overrides_checkpoint_loader(type(new_module))
    if added_keys and new_module.strict_loading and not has_loading_code:
        raise InputError(
            f"{type(new_module).__name__} creates {min(added_keys)} during training, so its checkpoint would not load "
            "for scoring, which does not call `setup`. Create layers and buffers in __init__ or configure_model"
        )
