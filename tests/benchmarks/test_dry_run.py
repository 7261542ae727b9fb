"""The trial of a plain module on one batch."""

import pytest
import torch

from vadbench import InputError
from vadbench.benchmarks.dry_run import validate_plain_module
from vadbench.datamodules.clip_options import ClipOptions

from helpers.plain_modules import PlainClassifier, PlainPredictor

pytestmark = pytest.mark.slow
OPTIONS = ClipOptions(clip_length=3, image_size=(12, 16), val_fraction=0.5)


class UnpacksBatch(PlainPredictor):
    def training_step(self, batch, batch_idx):
        clips, _ = batch
        return self(clips).mean()


class FailsInValidation(PlainPredictor):
    def validation_step(self, batch, batch_idx):
        return self.network(batch.frames)


class AveragesBatch(PlainPredictor):
    def predict_step(self, batch, batch_idx):
        return self(batch.frames).mean()


class NormalizesBatch(PlainPredictor):
    def predict_step(self, batch, batch_idx):
        scores = self(batch.frames).mean(dim=(1, 2))
        return scores / scores.max()


class CreatesLayerInSetup(PlainPredictor):
    def setup(self, stage):
        self.head = torch.nn.Linear(1, 1)


class SamplesNoise(PlainPredictor):
    def predict_step(self, batch, batch_idx):
        return self(batch.frames + torch.randn_like(batch.frames)).mean(dim=(1, 2))


class UsesSchedule(PlainPredictor):
    def configure_optimizers(self):
        assert self.trainer.max_epochs == 3
        optimizer = super().configure_optimizers()
        return [optimizer], [
            torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, self.trainer.estimated_stepping_batches)
        ]


class CalibratesAfterTraining(PlainPredictor):
    def on_train_end(self):
        self.scale = 2

    def predict_step(self, batch, batch_idx):
        return self.scale * self(batch.frames).mean(dim=(1, 2))


@pytest.fixture
def data(anomaly_datamodule):
    return anomaly_datamodule.with_options(OPTIONS)


@pytest.mark.parametrize(
    ("module_class", "expected_message"),
    [
        (UnpacksBatch, r"(?s)in training_step\n +clips, _ = batch.*`batch.frames`"),
        (FailsInValidation, r"(?s)in validation_step.*\[8, 3, 1, 12, 16\]. A 2D layer"),
        (AveragesBatch, r"must return \[B\] = \[4\] scores"),
        (CreatesLayerInSetup, r"creates head\.bias during training"),
        (NormalizesBatch, "depends on other clips"),
    ],
)
def test_mistake_is_explained(data, module_class, expected_message):
    with pytest.raises(InputError, match=expected_message):
        validate_plain_module(module_class, data)


@pytest.mark.parametrize("module_class", [PlainPredictor, SamplesNoise, UsesSchedule, CalibratesAfterTraining])
def test_valid_module_passes_without_changing_the_random_state(data, module_class):
    random_state = torch.get_rng_state()
    validate_plain_module(module_class, data, {"max_epochs": 3})
    assert torch.equal(torch.get_rng_state(), random_state)


def test_classifier_that_returns_logits_is_rejected(crowd_datamodule):
    class ReturnsLogits(PlainClassifier):
        def predict_step(self, batch, batch_idx):
            return self(batch.frames)

    with pytest.raises(InputError, match="softmax"):
        validate_plain_module(ReturnsLogits, crowd_datamodule.with_options(OPTIONS))
