"""The step count of an epoch, the scheduler position of a resumed fit, and unused parameters under DDP."""

import math
from collections.abc import Iterable

import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR


def count_epoch_steps(trainer: pl.Trainer) -> int:
    """Return the number of optimizer steps in an epoch, after `limit_train_batches` and gradient accumulation."""
    return math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)


def synchronize_scheduler(trainer: pl.Trainer) -> None:
    """Set the Trainer's only scheduler, a `LambdaLR`, and its learning rates to `trainer.global_step`.

    The rates in a checkpoint do not apply if the fit is resumed with other limits.
    """
    (config,) = trainer.lr_scheduler_configs
    scheduler = config.scheduler
    assert isinstance(scheduler, LambdaLR)
    scheduler.last_epoch = trainer.global_step
    for parameter_group, base_rate, compute_factor in zip(
        scheduler.optimizer.param_groups, scheduler.base_lrs, scheduler.lr_lambdas, strict=True
    ):
        parameter_group["lr"] = base_rate * compute_factor(trainer.global_step)


def attach_unused_parameters(loss: Tensor, parameters: Iterable[Tensor]) -> Tensor:
    """Return `loss` with a zero gradient for `parameters`, because DDP by default needs a gradient for each one."""
    return loss + 0 * torch.stack([parameter.sum() for parameter in parameters]).sum()
