"""The division of the training steps between the two stages, and the learning rates that follow from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from torch import nn
from torch.optim import Adam
from torch.optim.lr_scheduler import LambdaLR

from vadbench.lightning_modules.components.schedulers import compute_warmup_cosine_factor

DISCRIMINATOR_LEARNING_RATE_DIVISOR = 10
MIN_CYCLE_STEP_COUNT = 2  # one step for each stage


class StagePosition(NamedTuple):
    """The position of a training step in its stage."""

    is_first_stage: bool
    step: int  # zero-based, from the start of the stage
    step_count: int  # of the stage


@dataclass(frozen=True)
class StageSchedule:
    """Divides a fit into cycles of one epoch, each of which trains the first stage and then the second.

    An incomplete last epoch is merged into the cycle before it, so a fit always ends with a whole second stage.

    Attributes:
        first_stage_fraction: The fraction of a cycle's steps that train the first stage.
        epoch_step_count: Number of optimizer steps in an epoch.
        total_step_count: Number of optimizer steps in the fit. Any later steps repeat the cycle of one epoch.
    """

    first_stage_fraction: float
    epoch_step_count: int
    total_step_count: int

    def locate_step(self, global_step: int) -> StagePosition:
        """Return the position of the zero-based `global_step`."""
        cycle_step_count = max(self.epoch_step_count, MIN_CYCLE_STEP_COUNT)
        step = global_step % cycle_step_count
        last_cycle_start = max(self.total_step_count // cycle_step_count - 1, 0) * cycle_step_count
        if last_cycle_start <= global_step < self.total_step_count:
            step = global_step - last_cycle_start
            cycle_step_count = max(self.total_step_count - last_cycle_start, MIN_CYCLE_STEP_COUNT)
        first_step_count = min(max(round(self.first_stage_fraction * cycle_step_count), 1), cycle_step_count - 1)
        if step < first_step_count:
            return StagePosition(is_first_stage=True, step=step, step_count=first_step_count)
        second_step_count = cycle_step_count - first_step_count
        return StagePosition(is_first_stage=False, step=step - first_step_count, step_count=second_step_count)


def create_optimizer(
    networks: Sequence[nn.Module],
    learning_rate: float,
    locate_step: Callable[[int], StagePosition],
    use_fused_adam: bool,
) -> dict[str, Any]:
    """Return Lightning's configuration of Adam, with a parameter group per network and a warm-up cosine per stage.

    Adam skips the parameters without a gradient, so the groups are as independent as separate optimizers.

    Args:
        networks: The first stage, the second stage and the discriminator.
        learning_rate: The peak learning rate of both stages.
        locate_step: Returns the position of a global step.
        use_fused_adam: Whether Adam uses its fused kernel.
    """

    def compute_factor(global_step: int, divisor: int) -> float:
        position = locate_step(global_step)
        return compute_warmup_cosine_factor(position.step, position.step_count) / divisor

    optimizer = Adam([{"params": network.parameters()} for network in networks], lr=learning_rate, fused=use_fused_adam)
    factors: list[Callable[[int], float]] = [
        partial(compute_factor, divisor=divisor) for divisor in (1, 1, DISCRIMINATOR_LEARNING_RATE_DIVISOR)
    ]
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": LambdaLR(optimizer, factors), "interval": "step"}}
