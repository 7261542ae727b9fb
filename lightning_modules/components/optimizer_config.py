"""The result of `configure_optimizers` for a module whose schedule follows the Trainer's limits."""

import math
from typing import Any

import pytorch_lightning as pl
from torch.optim import Optimizer

from vadbench.lightning_modules.components.schedulers import create_warmup_cosine_scheduler


def create_optimizer_config(optimizer: Optimizer, trainer: pl.Trainer) -> dict[str, Any]:
    """Add a warm-up and a cosine decay over all steps of `trainer`. Without a limit, the learning rate is constant."""
    step_count = trainer.estimated_stepping_batches
    if not 0 < step_count < math.inf:
        return {"optimizer": optimizer}
    scheduler = create_warmup_cosine_scheduler(optimizer, int(step_count))
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}
