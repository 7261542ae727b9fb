"""Trainer limits, validation, mixed precision and DataLoader workers. The tests run over the whole registry.

The plain modules, which have no calibration and no batches of their own, are in test_comparison_methods.py.
"""

import copy
import pickle

import pytest
import pytorch_lightning as pl
import torch

from vadbench.benchmarks.profiling.lower_bounds import estimate_training_flops
from vadbench.lightning_modules.registry import METHODS

from helpers.miniature import PLAIN_MODULE_NAMES, build_method, create_trainer

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:SP-MLMEGAN scores with its first stage only")]


def has_loss(method):
    return any(parameter.requires_grad for parameter in method.parameters())


METHOD_NAMES = [name for name in METHODS if name not in PLAIN_MODULE_NAMES]
GRADIENT_METHOD_NAMES = [name for name in METHOD_NAMES if has_loss(build_method(name))]


@pytest.fixture(params=METHOD_NAMES)
def method(request):
    return build_method(request.param)


@pytest.fixture
def data(method, anomaly_datamodule, crowd_datamodule):
    return anomaly_datamodule if method.task == "anomaly" else crowd_datamodule


@pytest.fixture
def split_data(data):
    return data.with_options(data.clip_options.model_copy(update={"val_fraction": 0.4}))


def assert_is_calibrated(method, data):
    """Assert that another calibration on the training videos changes nothing, and that the scores are finite."""
    fitted_state = copy.deepcopy(method.state_dict())
    with torch.no_grad():
        method.eval().calibrate(data.train_videos)
    torch.testing.assert_close(fitted_state, method.state_dict(), rtol=0, atol=0)
    video = data.train_videos[0]
    scores = method.score_video(video.frames[:10]).frames if method.task == "anomaly" else method.classify_video(video)
    assert scores.isfinite().all()


@pytest.mark.parametrize(
    ("limits", "expected_step_count"),
    [({"max_steps": 2}, 2), ({"limit_train_batches": 2}, 2), ({"max_epochs": 3, "limit_train_batches": 1}, 3)],
    ids=["max_steps", "limit_train_batches", "max_epochs"],
)
def test_trainer_limit_shortens_training_and_skips_no_calibration(method, data, limits, expected_step_count):
    trainer = create_trainer(**limits)
    trainer.fit(method, datamodule=data)
    if has_loss(method):
        assert trainer.global_step == expected_step_count
    assert_is_calibrated(method, data)


def test_validation_logs_the_loss_and_changes_no_state(method, split_data):
    unvalidated_method = copy.deepcopy(method)
    create_trainer(limit_val_batches=0).fit(unvalidated_method, datamodule=split_data)
    trainer = create_trainer(val_check_interval=0.5 if has_loss(method) else 1.0, limit_val_batches=2)
    trainer.fit(method, datamodule=split_data)
    assert trainer.callback_metrics["val/loss"].isfinite()
    torch.testing.assert_close(method.state_dict(), unvalidated_method.state_dict(), rtol=0, atol=0)
    assert_is_calibrated(method, split_data)


def test_calibration_for_checkpoints_does_not_change_the_training(method, data):
    expected_method = copy.deepcopy(method)
    create_trainer().fit(expected_method, datamodule=data)
    checkpoint_callback = pl.callbacks.ModelCheckpoint(".", every_n_train_steps=3)
    pl.Trainer(accelerator="cpu", logger=False, callbacks=checkpoint_callback).fit(method, datamodule=data)
    torch.testing.assert_close(method.state_dict(), expected_method.state_dict(), rtol=0, atol=0)


def test_mixed_precision_training_is_calibrated_in_full_precision(method, split_data):
    gradient_clip_val = 1 if has_loss(method) else None
    trainer = create_trainer(
        precision="bf16-mixed", gradient_clip_val=gradient_clip_val, max_steps=2, limit_val_batches=1
    )
    trainer.fit(method, datamodule=split_data)
    assert_is_calibrated(method, split_data)


def record_batches(method, data, **trainer_options):
    """Fit a copy of `method`, and return its training batches."""
    batches = []
    recorder = pl.callbacks.LambdaCallback(on_train_batch_start=lambda _, __, batch, ___: batches.append(batch))
    create_trainer(callbacks=[recorder], **trainer_options).fit(copy.deepcopy(method), datamodule=data)
    return batches


@pytest.mark.parametrize("method", GRADIENT_METHOD_NAMES, indirect=True)
def test_batches_do_not_depend_on_the_worker_count(method, data):
    worker_data = data.with_options(data.clip_options.model_copy(update={"num_workers": 2}))
    limits = {"max_epochs": 2, "limit_train_batches": 2}
    expected = record_batches(method, data, **limits)
    torch.testing.assert_close(record_batches(method, worker_data, **limits), expected, rtol=0, atol=0)


@pytest.mark.parametrize("method", GRADIENT_METHOD_NAMES, indirect=True)
def test_later_epoch_has_new_batches(method, data):
    first_batch, second_batch = record_batches(method, data, max_epochs=2, limit_train_batches=1)
    assert not torch.equal(first_batch[0], second_batch[0])


@pytest.mark.parametrize("method", GRADIENT_METHOD_NAMES, indirect=True)
def test_training_batches_can_be_pickled_for_a_spawned_worker(method, data):
    batches = method.training_batches(data.train_videos)
    unpickled_batches = pickle.loads(pickle.dumps(batches))
    torch.testing.assert_close(next(iter(unpickled_batches)), next(iter(batches)), rtol=0, atol=0)


@pytest.mark.parametrize("method", GRADIENT_METHOD_NAMES, indirect=True)
def test_training_flops_are_counted_on_a_loader_without_a_datamodule(method, data):
    assert estimate_training_flops(method, data) > 0
