"""Learning-rate schedules."""

import math

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

WARMUP_DIVISOR = 20  # the warm-up takes the first 5% of the steps


def compute_warmup_cosine_factor(step: int, step_count: int) -> float:
    """Return the learning-rate factor at the zero-based `step`: a linear warm-up times a cosine decay to 0."""
    warmup_step_count = max(step_count // WARMUP_DIVISOR, 1)
    warmup_factor = min((step + 1) / warmup_step_count, 1)
    return warmup_factor * (1 + math.cos(math.pi * step / step_count)) / 2


def create_warmup_cosine_scheduler(optimizer: Optimizer, step_count: int, divisor: float = 1) -> LambdaLR:
    """Create a scheduler that follows `compute_warmup_cosine_factor`.

    Args:
        optimizer: The optimizer, with its peak learning rate. Step the scheduler after every step of it.
        step_count: Number of steps after which the rate is 0.
        divisor: A constant by which every rate is divided.
    """
    return LambdaLR(optimizer, lambda step: compute_warmup_cosine_factor(step, step_count) / divisor)
