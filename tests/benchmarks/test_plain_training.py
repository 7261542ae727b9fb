"""`train` with plain LightningModules and with Trainer options."""

import logging
from datetime import timedelta
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from torchvision.transforms import v2

from vadbench.benchmarks import training
from vadbench.benchmarks.jobs import Job
from vadbench.datamodules.clip_options import read_clip_options
from vadbench.datamodules.modules import TrainOnlyDataModule
from vadbench.errors import InputError
from vadbench.migrations import FORMAT_VERSION

from helpers.miniature import TINY_SETTINGS
from helpers.plain_modules import PlainPredictor

pytestmark = pytest.mark.slow

BATCH_COUNT = 5  # of an epoch on one video of 24 frames


class UntrainedModule(pl.LightningModule):
    def predict_step(self, batch, batch_idx):
        return batch.frames.mean(dim=(1, 2, 3, 4))


class ModuleWithoutOptimizer(UntrainedModule):
    def training_step(self, batch, batch_idx):
        return None


class MinimalModule(UntrainedModule):
    """Neither logs nor saves its hyperparameters. Its loss is infinite from `failing_step`."""

    def __init__(self, width: int = 1, failing_step: int = 100) -> None:
        super().__init__()
        self.failing_step = failing_step
        self.weight = torch.nn.Parameter(torch.ones(width))

    def training_step(self, batch, batch_idx):
        return self.weight.sum() * (torch.inf if self.global_step >= self.failing_step else 1)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.125)


class WorseningModule(MinimalModule):
    def validation_step(self, batch, batch_idx):
        self.log("val/loss", float(self.global_step))


class LogsAtEpochEnd(MinimalModule):
    def on_train_epoch_end(self):
        self.log("epoch_loss", float(self.current_epoch))


class FitsAttribute(MinimalModule):
    scale = 1

    def on_train_end(self):
        self.scale = 2

    def predict_step(self, batch, batch_idx):
        return self.scale * super().predict_step(batch, batch_idx)


class SavesAttribute(FitsAttribute):
    def on_save_checkpoint(self, checkpoint):
        checkpoint["scale"] = self.scale

    def on_load_checkpoint(self, checkpoint):
        self.scale = checkpoint["scale"]


class DropoutModule(PlainPredictor):
    """Has random steps, a scheduler that loads the training data early, and one that depends on the validation."""

    def forward(self, frames):
        return super().forward(torch.nn.functional.dropout(frames, 0.5, self.training))

    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.5, self.trainer.estimated_stepping_batches)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0, threshold=0.9)
        return [optimizer], [{"scheduler": decay, "interval": "step"}, {"scheduler": plateau, "monitor": "val/loss"}]


class InterruptAtBatch(pl.Callback):
    def __init__(self, total_batch_index):
        self.total_batch_index = total_batch_index

    def on_train_batch_start(self, trainer, *_):
        if trainer.fit_loop.total_batch_idx == self.total_batch_index:
            raise InterruptedError


@pytest.fixture
def create_data(anomaly_datamodule):
    def create(val_fraction=0.5, **options):
        videos = anomaly_datamodule.train_videos
        return TrainOnlyDataModule(videos, image_size=(8, 8), batch_size=4, val_fraction=val_fraction, **options)

    return create


def create_job(module_class, settings=None, **trainer_options):
    method = module_class if isinstance(module_class, str) else f"{module_class.__module__}:{module_class.__name__}"
    return Job.from_method(
        method, (settings or {}) | {f"trainer.{name}": value for name, value in trainer_options.items()}
    )


def run_training(job, data, directory="training", **options):
    """Return the final checkpoint and the training summary."""
    path, summary = training.train(job, data, Path(directory), "digest", **options)
    return torch.load(path, weights_only=True), summary


def test_a_plain_module_trains_one_epoch_by_default_and_the_log_says_so(create_data, caplog):
    caplog.set_level(logging.INFO, "vadbench")
    _, summary = run_training(create_job(PlainPredictor), create_data())
    assert summary.steps == BATCH_COUNT
    assert "trains for one epoch" in caplog.text


@pytest.mark.parametrize(
    ("options", "expected_step_count"),
    [({"max_epochs": 2}, 10), ({"max_steps": 7}, 7), ({"limit_train_batches": 2}, 2), ({"max_epochs": 0}, 0)],
)
def test_trainer_limits_are_honored(create_data, options, expected_step_count):
    checkpoint, summary = run_training(create_job(MinimalModule, **options), create_data())
    assert summary.steps == expected_step_count
    assert checkpoint["state_dict"]["weight"] == 1 - 0.125 * expected_step_count


def test_the_summary_has_the_frames_and_the_validation_loss(create_data):
    _, summary = run_training(create_job(PlainPredictor, max_epochs=2), create_data())
    assert summary.frames == 2 * 20 * 5
    assert summary.logged.keys() == {"train/loss", "loss"}
    assert summary.validation.keys() == {"val/loss"}


def test_the_summary_has_a_curve_of_each_logged_value(create_data):
    _, summary = run_training(create_job(PlainPredictor), create_data())
    assert summary.metric_curves == {"train/loss": pytest.approx(summary.loss_curve, abs=1e-4, rel=1e-3)}


def test_a_module_that_logs_nothing_has_a_loss_curve(create_data):
    _, summary = run_training(create_job(MinimalModule), create_data())
    assert summary.loss_curve == [1, 0.875, 0.75, 0.625, 0.5]


def test_the_checkpoint_describes_the_module_and_its_input(create_data):
    checkpoint, _ = run_training(create_job(MinimalModule, {"width": 3}), create_data())
    assert checkpoint["vadbench"] == {"format_version": FORMAT_VERSION, "method": f"{__name__}:MinimalModule"}
    assert read_clip_options(checkpoint).image_size == (8, 8)
    assert MinimalModule.load_from_checkpoint("training/last.ckpt", weights_only=True).weight.shape == (3,)


def test_a_module_without_a_training_step_gets_a_checkpoint(create_data):
    checkpoint, summary = run_training(create_job(UntrainedModule), create_data())
    assert summary.steps == 0
    assert read_clip_options(checkpoint).image_size == (8, 8)


def test_a_missing_optimizer_is_reported(create_data):
    with pytest.raises(InputError, match="no configure_optimizers"):
        run_training(create_job(ModuleWithoutOptimizer), create_data())


def test_a_monitor_without_a_validation_split_is_reported(create_data):
    callbacks = [{"class_path": "EarlyStopping", "init_args": {"monitor": "val/loss"}}]
    with pytest.raises(InputError, match=r"set data\.val_fraction"):
        run_training(create_job(PlainPredictor, callbacks=callbacks), create_data(val_fraction=0))


def test_early_stopping_ends_the_training_and_the_best_checkpoint_is_final(create_data):
    callbacks = [
        {"class_path": "EarlyStopping", "init_args": {"monitor": "val/loss", "patience": 1}},
        {"class_path": "ModelCheckpoint", "init_args": {"monitor": "val/loss"}},
    ]
    checkpoint, summary = run_training(create_job(WorseningModule, max_epochs=9, callbacks=callbacks), create_data())
    assert summary.steps == 2 * BATCH_COUNT
    assert checkpoint["state_dict"]["weight"] == 1 - 0.125 * BATCH_COUNT
    assert summary.validation == {"val/loss": BATCH_COUNT}


@pytest.mark.parametrize("interval", [timedelta(0), timedelta(hours=1)])
def test_a_loss_that_is_not_finite_stops_the_training_and_is_not_saved(create_data, monkeypatch, interval):
    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL", interval)
    with pytest.raises(InputError, match="not finite at step 2"):
        run_training(create_job(MinimalModule, {"failing_step": 2}), create_data(val_fraction=0))
    for path in Path("training").glob("*.ckpt"):
        assert torch.load(path, weights_only=True)["global_step"] == 2


@pytest.mark.parametrize(
    ("method", "settings", "options", "worker_count"),
    [
        (DropoutModule, {}, {"max_epochs": 3}, 1),
        (DropoutModule, {}, {"max_steps": 9, "accumulate_grad_batches": 2, "val_check_interval": 3}, 0),
        ("annealing-vrnn", TINY_SETTINGS["annealing-vrnn"] | {"steps": BATCH_COUNT}, {"max_epochs": 3}, 0),
    ],
)
def test_a_training_that_is_interrupted_in_every_epoch_has_the_same_result(
    create_data, monkeypatch, method, settings, options, worker_count
):
    job = create_job(method, settings, num_sanity_val_steps=0, limit_val_batches=1, **options)
    transform = v2.RandomHorizontalFlip()
    expected_checkpoint, expected_summary = run_training(job, create_data(transform=transform), "expected")
    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL", timedelta(0))
    data = create_data(transform=transform, num_workers=worker_count)
    for total_batch_index in (3, BATCH_COUNT, 7, 13):
        with pytest.raises(InterruptedError):
            run_training(job, data, callbacks=[InterruptAtBatch(total_batch_index)])
        assert Path("training/resume-digest.ckpt").exists()
    checkpoint, summary = run_training(job, data)
    torch.testing.assert_close(checkpoint["state_dict"], expected_checkpoint["state_dict"], rtol=0, atol=0)
    assert summary.loss_curve == expected_summary.loss_curve
    assert summary.validation == expected_summary.validation


def test_ddp_shares_the_clips_of_a_plain_module_among_the_processes(create_data):
    _, summary = run_training(create_job(PlainPredictor).with_ddp(2), create_data())
    assert (summary.processes, summary.steps, summary.frames) == (2, 3, 20 * 5)


@pytest.mark.parametrize("callback_name", ["EarlyStopping", "ModelCheckpoint"])
@pytest.mark.parametrize("val_fraction", [0, 0.5])
def test_a_misspelled_monitor_is_reported_with_the_logged_metrics(create_data, callback_name, val_fraction):
    callbacks = [{"class_path": callback_name, "init_args": {"monitor": "train/los"}}]
    with pytest.raises(InputError, match=r"train/los\b.*train/loss"):
        run_training(create_job(PlainPredictor, callbacks=callbacks), create_data(val_fraction=val_fraction))


def test_a_monitor_that_is_logged_at_the_end_of_an_epoch_selects_the_checkpoint(create_data):
    callbacks = [{"class_path": "ModelCheckpoint", "init_args": {"monitor": "epoch_loss"}}]
    job = create_job(LogsAtEpochEnd, max_epochs=2, callbacks=callbacks, limit_train_batches=1)
    assert run_training(job, create_data(val_fraction=0))[0]["global_step"] == 1


def test_the_log_says_when_no_validation_has_selected_a_checkpoint(create_data, caplog):
    callbacks = [{"class_path": "ModelCheckpoint", "init_args": {"monitor": "val/loss"}}]
    run_training(create_job(PlainPredictor, max_steps=2, callbacks=callbacks), create_data())
    assert "the last weights are used" in caplog.text


def test_a_fitted_value_that_the_checkpoint_lacks_is_reported(create_data):
    for _ in range(2):  # the failed training does not count as finished
        with pytest.raises(InputError, match="register_buffer"):
            run_training(create_job(FitsAttribute, max_steps=1), create_data())


def test_a_fitted_value_that_checkpoint_hooks_restore_is_accepted(create_data):
    checkpoint, _ = run_training(create_job(SavesAttribute, max_steps=1), create_data())
    assert checkpoint["scale"] == 2


def test_training_with_validation_prints_nothing_to_standard_output(create_data, capfd):
    run_training(create_job(PlainPredictor), create_data())
    assert capfd.readouterr().out == ""
