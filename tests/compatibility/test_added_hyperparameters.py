"""A hyperparameter that was added after format version 1 gets its released value in checkpoints and records."""

import json
from pathlib import Path

import pytest
import torch

from vadbench import CodingLength, InvalidValueError
from vadbench.benchmarks.checkpoints import load_method_checkpoint
from vadbench.leaderboard.records import AnomalyRecord
from vadbench.lightning_modules.migrations import migrate_checkpoint
from vadbench.migrations import ADDED_HYPERPARAMETERS, migrate_hyperparameters

from helpers.miniature import build_method

RELEASE_DIRECTORY = Path(__file__).parent / "0.3.0/runs/released"
RUN_DIRECTORY = RELEASE_DIRECTORY / "synthetic/coding-length/seed-0"


class ForwardingSubclass(CodingLength):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)


class SubclassWithOwnGain(CodingLength):
    def __init__(self, gain=5, **kwargs):
        super().__init__(**kwargs)


class NonForwardingSubclass(CodingLength):
    def __init__(self):
        super().__init__()


@pytest.fixture
def _add_gain(monkeypatch):
    monkeypatch.setitem(ADDED_HYPERPARAMETERS, "coding-length", {"gain": 1})


def load_record(**overrides):
    return AnomalyRecord.model_validate(json.loads((RUN_DIRECTORY / "record.json").read_text()) | overrides)


@pytest.mark.usefixtures("_add_gain")
@pytest.mark.parametrize(
    ("method_class", "expected"), [(CodingLength, 1), (ForwardingSubclass, 1), (SubclassWithOwnGain, None)]
)
def test_checkpoint_gets_the_released_value_unless_a_subclass_declares_the_name(method_class, expected):
    migrated = migrate_checkpoint(torch.load(RUN_DIRECTORY / "model.ckpt"), method_class)
    assert migrated["hyper_parameters"].get("gain") == expected


@pytest.mark.usefixtures("_add_gain")
def test_record_gets_the_released_value():
    assert load_record().settings["gain"] == 1


@pytest.mark.usefixtures("_add_gain")
def test_stored_value_takes_precedence():
    assert load_record(settings={"gain": 2}).settings == {"gain": 2}


@pytest.mark.usefixtures("_add_gain")
@pytest.mark.parametrize(
    "overrides",
    [{"method": "user_module:CodingLength"}, {"format_version": 2}, {"settings": {}, "training": None}],
    ids=["user-class", "current-format", "external-entry"],
)
def test_other_records_get_no_value(overrides):
    assert "gain" not in load_record(**overrides).settings


@pytest.mark.slow
@pytest.mark.parametrize("method_name", ADDED_HYPERPARAMETERS)
def test_migrated_record_has_the_same_setting_names_as_a_new_run(method_name):
    """Only runs with equal settings are averaged over seeds."""
    (path,) = RELEASE_DIRECTORY.glob(f"*/{method_name}/seed-0/record.json")
    settings = migrate_hyperparameters(method_name, json.loads(path.read_text())["settings"])
    assert settings.keys() == build_method(method_name).hparams.keys()


def test_subclass_that_does_not_forward_an_added_hyperparameter_is_rejected():
    with pytest.raises(InvalidValueError, match="pass descriptor='gradients' to"):
        NonForwardingSubclass.load_from_checkpoint(RUN_DIRECTORY / "model.ckpt")


def test_method_with_a_new_default_rejects_a_released_checkpoint():
    with pytest.raises(InvalidValueError, match="pass descriptor='gradients' to"):
        CodingLength().on_load_checkpoint(torch.load(RUN_DIRECTORY / "model.ckpt"))


def test_keyword_argument_overrides_an_added_hyperparameter():
    assert CodingLength.load_from_checkpoint(RUN_DIRECTORY / "model.ckpt", prior_weight=3).hparams.prior_weight == 3


def test_command_line_setting_overrides_an_added_hyperparameter():
    method, _ = load_method_checkpoint(RUN_DIRECTORY / "model.ckpt", settings={"prior_weight": 3})
    assert method.hparams.prior_weight == 3
