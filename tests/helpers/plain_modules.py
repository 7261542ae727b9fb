"""Tiny LightningModules without a vadbench base class, named as in `helpers.plain_modules:PlainPredictor`."""

import pytorch_lightning as pl
import torch
from torch import nn
from torch.nn import functional


class PlainPredictor(pl.LightningModule):
    """Predicts a clip's last frame from the mean of the others, in gray. It accepts any clip shape with T >= 2."""

    def __init__(self, width: int = 2, learning_rate: float = 0.01, use_maps: bool = True) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.network = nn.Sequential(nn.Conv2d(1, width, 3, padding=1), nn.Tanh(), nn.Conv2d(width, 1, 1))

    def forward(self, frames):
        """Return the squared prediction errors, [B, H, W]."""
        gray_frames = frames.mean(dim=2)
        context = gray_frames[:, :-1].mean(dim=1, keepdim=True)
        return (context + 0.1 * self.network(context) - gray_frames[:, -1:]).square()[:, 0]

    def training_step(self, batch, batch_idx):
        loss = self(batch.frames).mean()
        self.log("train/loss", loss, batch_size=len(batch.frames))
        return loss

    def validation_step(self, batch, batch_idx):
        self.log("val/loss", self(batch.frames).mean(), batch_size=len(batch.frames), sync_dist=True)

    def predict_step(self, batch, batch_idx):
        maps = self(batch.frames)
        scores = maps.mean(dim=(1, 2))
        return (scores, maps) if self.hparams.use_maps else scores

    def test_step(self, batch, batch_idx):
        return self.predict_step(batch, batch_idx)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.learning_rate)


class PlainClassifier(pl.LightningModule):
    """A linear classifier of a clip's pooled motion. It accepts any clip shape with T >= 2."""

    def __init__(self, learning_rate: float = 0.05) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.head = nn.Linear(16, 5)

    def forward(self, frames):
        """Return the logits, [B, 5]."""
        motion = frames.mean(dim=2).diff(dim=1).abs().mean(dim=1, keepdim=True)
        return self.head(100 * functional.adaptive_avg_pool2d(motion, 4).flatten(1))

    def training_step(self, batch, batch_idx):
        loss = functional.cross_entropy(self(batch.frames), batch.labels)
        self.log("train/loss", loss, batch_size=len(batch.frames))
        return loss

    def validation_step(self, batch, batch_idx):
        loss = functional.cross_entropy(self(batch.frames), batch.labels)
        self.log("val/loss", loss, batch_size=len(batch.frames), sync_dist=True)

    def predict_step(self, batch, batch_idx):
        return self(batch.frames).softmax(dim=1)

    def test_step(self, batch, batch_idx):
        return self.predict_step(batch, batch_idx)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.learning_rate)
