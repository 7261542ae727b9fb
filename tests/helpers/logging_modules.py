"""Plain modules for the tests of W&B logging."""

import random
from pathlib import Path

import numpy as np
import torch
from pytorch_lightning.loggers import WandbLogger
from torch import nn

from helpers.plain_modules import PlainPredictor

INTERRUPTION_FILE = "interrupt-once"


class MediaLoggingPredictor(PlainPredictor):
    """Uses the interface of `WandbLogger` and of its run, as a module that was written for W&B does."""

    def __init__(self, seed: int = 7) -> None:
        super().__init__()

    def training_step(self, batch, batch_idx):
        if self.global_step == 0 and self.global_rank == 0:
            self.logger.log_image("inputs", [batch.frames[0, 0]], caption=["first"])
            self.logger.log_hyperparams({"note": "own"})
            self.logger.experiment.log({"is_wandb_logger": isinstance(self.logger, WandbLogger)})
            self.logger.experiment.config.update({"depth": 3})
            self.logger.experiment.summary["best"] = 1
        return super().training_step(batch, batch_idx)


class StatefulPredictor(PlainPredictor):
    """Its weights depend on its mode, on every random generator, and on a buffer that each prediction changes."""

    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Conv2d(1, 2, 1), nn.BatchNorm2d(2), nn.Dropout(), nn.Conv2d(2, 1, 1))
        self.register_buffer("prediction_count", torch.zeros(()))

    def forward(self, frames):
        noise = torch.rand(()) + random.random() + np.random.random()
        return super().forward(frames) * (1 + noise * self.training)

    def predict_step(self, batch, batch_idx):
        self.prediction_count += 1
        return super().predict_step(batch, batch_idx)


class InterruptedPredictor(PlainPredictor):
    """If `INTERRUPTION_FILE` exists, removes it at step 3 and raises an error."""

    def on_train_batch_start(self, batch, batch_idx):
        path = Path(INTERRUPTION_FILE)
        if self.global_step == 3 and path.exists():
            path.unlink()
            raise RuntimeError("interrupted")
