"""Lightning's Trainer features with built-in methods, subclasses of `AnomalyMethod` and plain modules."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.cli import LightningCLI
from torch.utils.data import DataLoader, TensorDataset

from vadbench import AnomalyMethod, Scores, UCSDDataModule
from vadbench.benchmarks.precision import PrecisionObserver
from vadbench.datamodules.modules import TrainOnlyDataModule
from vadbench.errors import InputError
from vadbench.lightning_modules.execution import REFERENCE_EXECUTION
from vadbench.lightning_modules.frame_difference import FrameDifference

from helpers.miniature import TINY_SETTINGS, build_method, create_trainer
from helpers.plain_modules import PlainPredictor

pytestmark = pytest.mark.slow

RECIPE_STEP_COUNT = TINY_SETTINGS["annealing-vrnn"]["steps"]


class CalibratedMethod(AnomalyMethod):
    """Each step subtracts 1 from `weight`, and `calibrate` copies it to `calibrated_weight`."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor(100.0))
        self.register_buffer("calibrated_weight", torch.tensor(torch.nan))
        self.batches = []

    def training_step(self, batch, batch_index):
        self.batches.append(batch)
        return self.weight * 1

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1)

    def calibrate(self, videos):
        self.calibrated_weight.copy_(self.weight)

    def score_frames(self, frames, state):
        return Scores(self.calibrated_weight.expand(len(frames))), state


@pytest.fixture
def data(anomaly_datamodule):
    """One training video, which has 5 batches of standard clips, and one validation video."""
    return TrainOnlyDataModule(anomaly_datamodule.train_videos, image_size=(8, 8), batch_size=4, val_fraction=0.5)


@pytest.fixture(params=["annealing-vrnn", "plain"])
def module(request):
    return PlainPredictor() if request.param == "plain" else build_method(request.param)


def create_checkpointing_trainer(checkpoint_callback, **options):
    return pl.Trainer(
        accelerator="cpu", logger=False, enable_progress_bar=False, callbacks=checkpoint_callback, **options
    )


@pytest.mark.parametrize(
    ("options", "expected_step_count"),
    [
        ({}, RECIPE_STEP_COUNT),
        ({"max_epochs": 2}, 2 * RECIPE_STEP_COUNT),
        ({"max_steps": 8}, 8),
        ({"limit_train_batches": 2}, 2),
    ],
)
def test_the_schedules_span_the_steps_that_the_limits_allow(data, options, expected_step_count):
    method = build_method("annealing-vrnn")
    trainer = create_trainer(limit_val_batches=0, **options)
    trainer.fit(method, datamodule=data)
    assert trainer.global_step == expected_step_count
    assert trainer.optimizers[0].param_groups[0]["lr"] == pytest.approx(0)
    last_progress = (expected_step_count - 1) / expected_step_count
    assert trainer.callback_metrics["beta"] == pytest.approx((np.tanh((last_progress - 0.3) / 0.1) + 1) / 2)


def test_resuming_after_max_steps_finishes_the_recipe(data):
    expected_method = build_method("annealing-vrnn", schedule="constant", annealing=False)
    create_trainer(limit_val_batches=0).fit(expected_method, datamodule=data)
    trainer = create_trainer(limit_val_batches=0, max_steps=2)
    trainer.fit(build_method("annealing-vrnn", **expected_method.hparams), datamodule=data)
    trainer.save_checkpoint("partial.ckpt")
    method = build_method("annealing-vrnn", **expected_method.hparams)
    create_trainer(limit_val_batches=0).fit(method, datamodule=data, ckpt_path="partial.ckpt", weights_only=True)
    torch.testing.assert_close(method.state_dict(), expected_method.state_dict())


def test_a_later_epoch_has_new_batches(data):
    crop_boxes = []
    callback = pl.callbacks.LambdaCallback(
        on_train_batch_start=lambda trainer, module, clips, index: crop_boxes.append(clips.boxes)
    )
    trainer = create_trainer(max_epochs=2, limit_train_batches=1, limit_val_batches=0, callbacks=callback)
    trainer.fit(build_method("annealing-vrnn"), datamodule=data)
    assert not torch.equal(*crop_boxes)


@pytest.mark.parametrize("options", [{}, {"max_steps": 2}, {"limit_train_batches": 0}, {"max_epochs": 0}])
def test_no_limit_skips_calibration(data, options):
    method = CalibratedMethod()
    trainer = create_trainer(limit_val_batches=0, **options)
    trainer.fit(method, datamodule=data)
    assert method.calibrated_weight == 100 - trainer.global_step


def test_every_checkpoint_is_calibrated(data):
    callback = ModelCheckpoint(".", every_n_train_steps=2, save_top_k=-1)
    create_checkpointing_trainer(callback).fit(CalibratedMethod(), datamodule=data)
    states = [torch.load(path, weights_only=True)["state_dict"] for path in sorted(Path().glob("*.ckpt"))]
    assert [state["calibrated_weight"] for state in states] == [98, 96]


def test_calibration_without_a_datamodule_is_reported():
    with pytest.raises(InputError, match="datamodule=data"):
        create_trainer().fit(CalibratedMethod(), DataLoader([0]))


def test_a_method_without_training_batches_gets_the_standard_clips(data):
    method = CalibratedMethod()
    create_trainer().fit(method, datamodule=data)
    assert [batch.frames.shape for batch in method.batches] == [(4, 5, data.channel_count, 8, 8)] * 5


@pytest.mark.parametrize(("use_loader", "expected_batch_sizes"), [(False, [4, 2]), (True, [3, 3])])
def test_training_batches_may_be_a_dataset_or_a_loader(data, use_loader, expected_batch_sizes):
    dataset = TensorDataset(torch.arange(6))
    method = CalibratedMethod()
    method.training_batches = lambda videos: DataLoader(dataset, batch_size=3, shuffle=True) if use_loader else dataset
    create_trainer().fit(method, datamodule=data)
    assert [len(samples) for (samples,) in method.batches] == expected_batch_sizes
    assert sorted(torch.cat([samples for (samples,) in method.batches]).tolist()) == list(range(6))


def test_a_plain_module_may_have_training_batches(data):
    module = PlainPredictor()
    batch = next(iter(data.train_dataloader()))
    module.training_batches = lambda videos: [batch] * 2
    trainer = create_trainer(max_epochs=1)
    trainer.fit(module, datamodule=data)
    assert trainer.global_step == 2


def test_the_default_validation_loss_is_the_mean_score_of_the_validation_videos(data):
    trainer = create_trainer()
    trainer.fit(FrameDifference(), datamodule=data)
    (video,) = data.val_videos
    assert trainer.callback_metrics["val/loss"] == pytest.approx(
        FrameDifference().score_video(video.frames).frames.mean()
    )


def test_history_may_exceed_the_lookahead_limit(data):
    method = build_method("annealing-vrnn", window=15)
    assert len(method.score_video(data.train_videos[0].frames).frames) == len(data.train_videos[0])


def test_early_stopping_ends_the_training(module, data):
    callback = EarlyStopping("val/loss", min_delta=1e9, patience=1)
    trainer = create_trainer(max_epochs=9, limit_train_batches=1, limit_val_batches=1, callbacks=callback)
    trainer.fit(module, datamodule=data)
    assert trainer.global_step == 2


def test_the_best_checkpoint_reproduces_its_validation_loss(module, data):
    callback = ModelCheckpoint(".", monitor="val/loss")
    trainer = create_checkpointing_trainer(callback, max_epochs=2, limit_train_batches=2, limit_val_batches=1)
    trainer.fit(module, datamodule=data)
    best_module = type(module).load_from_checkpoint(callback.best_model_path, weights_only=True)
    (metrics,) = create_trainer(limit_val_batches=1).validate(best_module, datamodule=data, verbose=False)
    assert metrics["val/loss"] == pytest.approx(float(callback.best_model_score), rel=1e-3)


def test_mixed_precision_trains_in_bfloat16(module, data):
    module.execution = REFERENCE_EXECUTION
    trainer = create_trainer(
        precision="bf16-mixed", gradient_clip_val=1, max_epochs=1, limit_train_batches=1, limit_val_batches=1
    )
    with PrecisionObserver() as observer:
        trainer.fit(module, datamodule=data)
    assert "bfloat16" in observer.precisions
    assert trainer.callback_metrics["val/loss"].isfinite()


@pytest.mark.usefixtures("ped2")
def test_lightning_cli_trains_and_writes_a_loadable_checkpoint(module, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["main.py"])
    arguments = [
        f"--model.{name}={json.dumps(value)}" for name, value in module.hparams.items() if not isinstance(value, str)
    ]
    arguments += ["--data.batch_size=2", "--trainer.max_steps=2", "--trainer.accelerator=cpu"]
    cli = LightningCLI(type(module), UCSDDataModule, args=["fit", *arguments], seed_everything_default=False)
    assert cli.trainer.global_step == 2
    loaded_module = type(module).load_from_checkpoint(
        cli.trainer.checkpoint_callback.best_model_path, weights_only=True
    )
    torch.testing.assert_close(loaded_module.state_dict(), cli.model.state_dict())


DDP_SCRIPT = """
import pytorch_lightning as pl, torch
from helpers.miniature import TINY_SETTINGS, create_trainer
from helpers.plain_modules import PlainPredictor
from vadbench.datamodules.datasets.synthetic_anomaly import Synthetic
from vadbench.datamodules.modules import AnomalyDataModule
from vadbench.lightning_modules.registry import get_method_class

dataset = Synthetic(train_videos=2, test_videos=1, length=24)
modules = {name: get_method_class(name)(**TINY_SETTINGS.get(name, {})) for name in METHOD_NAMES}
for name, module in (modules | {"plain": PlainPredictor()}).items():
    data = AnomalyDataModule(dataset, image_size=(8, 8), batch_size=2, val_fraction=0.5)
    trainer = create_trainer(devices=2, strategy="ddp", max_epochs=1, limit_val_batches=1)
    trainer.fit(module, datamodule=data)
    result = {
        "state_dict": module.state_dict(),
        "sampler": type(trainer.train_dataloader.sampler).__name__,
        "step_count": trainer.global_step,
        "val/loss": trainer.callback_metrics["val/loss"],
    }
    torch.save(result, f"{name}-{trainer.global_rank}.pt")
    trainer.strategy.barrier()
"""
DDP_METHOD_NAMES = ("annealing-vrnn", "sp-mlmegan", "coding-length")


@pytest.fixture(scope="module")
def ddp_results(tmp_path_factory):
    """The results of both processes of an unseeded DDP script, by module name."""
    directory = tmp_path_factory.mktemp("ddp")
    (directory / "train.py").write_text(f"METHOD_NAMES = {DDP_METHOD_NAMES}{DDP_SCRIPT}")
    environment = {name: value for name, value in os.environ.items() if name != "PL_GLOBAL_SEED"}
    python_path = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))
    environment |= {"PYTHONPATH": python_path, "VADBENCH_CACHE": str(directory)}
    subprocess.run([sys.executable, "train.py"], cwd=directory, env=environment, check=True, timeout=600)
    return {
        name: [torch.load(directory / f"{name}-{rank}.pt", weights_only=True) for rank in (0, 1)]
        for name in (*DDP_METHOD_NAMES, "plain")
    }


@pytest.mark.parametrize("name", [*DDP_METHOD_NAMES, "plain"])
def test_ddp_processes_end_with_equal_weights_and_validation_losses(ddp_results, name):
    first_result, second_result = ddp_results[name]
    torch.testing.assert_close(first_result["state_dict"], second_result["state_dict"])
    assert first_result["val/loss"] == second_result["val/loss"]


@pytest.mark.parametrize(("name", "expected_step_count"), [("annealing-vrnn", RECIPE_STEP_COUNT), ("plain", 5)])
def test_ddp_uses_the_sampler_of_lightning(ddp_results, name, expected_step_count):
    result, _ = ddp_results[name]
    assert (result["sampler"], result["step_count"]) == ("DistributedSampler", expected_step_count)
