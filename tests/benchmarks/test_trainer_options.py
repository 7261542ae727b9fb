"""Validation of the `trainer:` options of a row."""

from pathlib import Path

import pytest
from pytorch_lightning.callbacks import EarlyStopping

from vadbench.benchmarks.trainer_options import create_trainer_arguments, validate_trainer_options
from vadbench.errors import InputError


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"devices": 2}, "trainer.devices is set by vadbench"),
        ({"max_epoch": 2}, "trainer.max_epoch is not a Trainer argument"),
        ({"max_epochs": 1.5}, "trainer.max_epochs=1.5 is invalid"),
        ({"max_epochs": True}, "trainer.max_epochs=True is invalid"),
        ({"max_epochs": -1}, "would never end"),
        ({"limit_train_batches": 1.5}, "trainer.limit_train_batches=1.5 is invalid"),
        ({"precision": "bf16-true"}, "bf16-mixed"),
        ({"callbacks": [{"class_path": "EarlyStop"}]}, "cannot import EarlyStop"),
        ({"callbacks": [{"class_path": "pathlib.Path"}]}, "not a subclass"),
        ({"callbacks": [{"class_path": "EarlyStopping"}]}, "monitor"),
        ({"callbacks": [{"class_path": "lightning.pytorch.callbacks.EarlyStopping"}]}, "write pytorch_lightning"),
        ({"callbacks": [{"class_path": "ModelCheckpoint", "init_args": {"dirpath": "."}}]}, "dirpath"),
    ],
)
def test_an_invalid_option_is_rejected_with_its_cause(options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        validate_trainer_options(options)


@pytest.mark.parametrize("limit", [1, 1.0])
def test_a_batch_count_and_a_fraction_keep_their_types(limit):
    assert type(validate_trainer_options({"limit_train_batches": limit})["limit_train_batches"]) is type(limit)


@pytest.mark.parametrize("class_path", ["EarlyStopping", "pytorch_lightning.callbacks.EarlyStopping"])
def test_a_callback_is_created_with_its_arguments(class_path):
    options = validate_trainer_options({"callbacks": [{"class_path": class_path, "init_args": {"monitor": "a"}}]})
    (callback,) = create_trainer_arguments(options, Path())["callbacks"]
    assert isinstance(callback, EarlyStopping)
    assert callback.monitor == "a"
