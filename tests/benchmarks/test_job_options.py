"""The `data.*` and `trainer.*` options of suites and of `--set`, and a plain module's settings."""

from enum import Enum
from pathlib import Path

import pytest
from torch import nn

from vadbench.benchmarks.jobs import Job, expand_suite
from vadbench.benchmarks.overrides import apply_overrides
from vadbench.benchmarks.suites import load_suite
from vadbench.errors import InputError

from helpers.plain_modules import PlainPredictor

PREDICTOR = "helpers.plain_modules:PlainPredictor"
CLASSIFIER = "helpers.plain_modules:PlainClassifier"


class Reduction(Enum):
    MEAN = "mean"
    MAX = "max"


class UntypedPredictor(PlainPredictor):
    def __init__(self, rate=1e-3, betas=(0.9, 0.99), activation=nn.ReLU, reduction: Reduction = Reduction.MEAN):
        super().__init__()
        self.arguments = {"rate": rate, "betas": betas, "activation": activation, "reduction": reduction}


class BackbonePredictor(PlainPredictor):
    def __init__(self, backbone: nn.Module):
        super().__init__()


def expand_selection(methods, *overrides, datasets=("synthetic",)):
    return expand_suite(apply_overrides(load_suite("demo").apply_selection(methods, datasets, None), overrides))


def expand_row(row_text, *overrides, datasets="synthetic"):
    Path("own.yaml").write_text(f"datasets: {datasets}\nrows:\n  mine: {row_text}\n")
    return expand_suite(apply_overrides(load_suite("own.yaml").apply_selection(["mine"], None, None), overrides))


def test_trainer_option_leaves_a_method_without_training_unchanged():
    jobs = expand_selection([PREDICTOR, "frame-difference"], "trainer.max_epochs=3")
    assert {job.row: job.trainer_options for job in jobs} == {
        f"{PREDICTOR} (trainer.max_epochs=3)": {"max_epochs": 3},
        "frame-difference": {},
    }


def test_clip_option_reaches_only_the_rows_that_take_it():
    jobs = expand_selection([PREDICTOR, "annealing-vrnn"], "data.clip_length=3")
    assert [job.row for job in jobs] == [f"{PREDICTOR} (data.clip_length=3)", "annealing-vrnn"]


def test_validation_worker_and_trainer_options_reach_a_built_in_method():
    (job,) = expand_selection(["annealing-vrnn"], "data.val_fraction=0.2", "data.num_workers=2", "trainer.max_steps=5")
    assert job.row == "annealing-vrnn (data.val_fraction=0.2, trainer.max_steps=5)"
    assert job.data_options.num_workers == 2
    assert job.recorded_data_options == {"val_fraction": 0.2}


def test_option_can_be_scoped_to_a_row_whose_name_has_dots():
    jobs = expand_selection([PREDICTOR, "annealing-vrnn"], f"{PREDICTOR}.trainer.max_epochs=2")
    assert [job.trainer_options for job in jobs] == [{"max_epochs": 2}, {}]


def test_option_with_its_default_value_does_not_rename_the_row():
    assert [job.row for job in expand_selection([PREDICTOR], "data.clip_length=5")] == [PREDICTOR]


@pytest.mark.parametrize(
    ("method", "override", "expected_message"),
    [
        ("annealing-vrnn", "data.clip_length=3", "use its setting window"),
        ("annealing-vrnn", "data.image_size=[32,32]", "use its setting height"),
        ("frame-difference", "trainer.max_epochs=3", "no training steps"),
        (PREDICTOR, "data.clip_lenght=3", "unknown option 'data.clip_lenght'"),
        (PREDICTOR, "data.clip_length=0", "clip_length=0"),
        (PREDICTOR, "data.image_size=(64,64)", r"\[HEIGHT,WIDTH\]"),
        (PREDICTOR, "trainer.max_epoch=3", "trainer.max_epoch is not"),
        (PREDICTOR, "max_epochs=3", "trainer.max_epochs"),
        (PREDICTOR, "clip_length=3", "data.clip_length"),
        (PREDICTOR, "absent.data.clip_length=3", "no row named absent"),
    ],
)
def test_unusable_override_is_rejected(method, override, expected_message):
    with pytest.raises(InputError, match=expected_message):
        expand_selection([method], override)


def test_suite_with_an_ignored_clip_option_is_rejected_with_the_equivalent_setting():
    with pytest.raises(InputError, match=r"data\.batch_size would have no effect.*use its setting batch_size"):
        expand_row("{method: annealing-vrnn, data: {batch_size: 4}}")


@pytest.mark.parametrize("dataset_text", ["{data: {clip_length: 4}}", "{data.clip_length: 4}"])
def test_dataset_overrides_one_option_and_keeps_the_others(dataset_text):
    jobs = expand_row(
        f"{{method: '{PREDICTOR}', data: {{clip_length: 3, batch_size: 2}}, per_dataset: {{avenue: {dataset_text}}}}}",
        datasets="[synthetic, avenue]",
    )
    assert [(job.data_options.clip_length, job.data_options.batch_size) for job in jobs] == [(3, 2), (4, 2)]


def test_protocol_overrides_a_trainer_option():
    sections = "trainer: {max_epochs: 2}, per_protocol: {paper: {trainer: {max_epochs: 4}}}"
    jobs = expand_row(f"{{method: '{CLASSIFIER}', {sections}}}", datasets="synthetic-crowd")
    assert {job.protocol: job.trainer_options["max_epochs"] for job in jobs} == {"held-out": 2, "paper": 4}


def test_override_replaces_the_value_of_a_dataset():
    (job,) = expand_row(
        f"{{method: '{PREDICTOR}', per_dataset: {{synthetic: {{data: {{clip_length: 4}}}}}}}}", "data.clip_length=2"
    )
    assert job.data_options.clip_length == 2


def test_plain_modules_run_only_on_the_datasets_of_their_task():
    jobs = expand_selection([PREDICTOR, CLASSIFIER], datasets=["synthetic", "synthetic-crowd"])
    assert {(job.method, job.dataset) for job in jobs} == {(PREDICTOR, "synthetic"), (CLASSIFIER, "synthetic-crowd")}


def test_constructor_gets_values_of_its_own_types():
    (job,) = expand_selection([f"{__name__}:UntypedPredictor"], "rate=1e-4", "betas=[0.5,0.9]", "reduction=max")
    expected = {"rate": 1e-4, "betas": (0.5, 0.9), "activation": nn.ReLU, "reduction": Reduction.MAX}
    assert job.build_module().arguments == expected


def test_required_object_argument_is_rejected():
    with pytest.raises(InputError, match="constructor argument 'backbone'"):
        Job.from_method(f"{__name__}:BackbonePredictor", {})
