"""The `default_options` of a plain module, which apply wherever no recipe gives a value."""

from pathlib import Path

import pytest

from vadbench import MNAD, load_results
from vadbench.benchmarks.imported_checkpoints import create_checkpoint_jobs
from vadbench.benchmarks.jobs import Job, expand_suite
from vadbench.benchmarks.overrides import apply_overrides
from vadbench.benchmarks.suites import load_suite

from helpers.miniature import TINY_CLIP_OPTIONS, TINY_SETTINGS, build_method, create_trainer

DEFAULT_STEP_COUNT = MNAD.default_options["trainer.max_steps"]


def create_job(suite_name, *overrides):
    suite = load_suite(suite_name).apply_selection(["mnad"], ["ucsd-ped2"], [0])
    (job,) = expand_suite(apply_overrides(suite, overrides))
    return job


def test_suite_without_the_row_runs_the_cpu_recipe():
    assert create_job("ci").recorded_options == create_job("cpu").recorded_options


def test_job_outside_a_suite_has_the_default_options():
    job = Job.from_method("mnad", {})
    assert job.trainer_options == {"max_steps": DEFAULT_STEP_COUNT}
    assert list(job.data_options.image_size) == MNAD.default_options["data.image_size"]


def test_declared_task_needs_no_prediction(monkeypatch):
    monkeypatch.setattr(MNAD, "predict_step", lambda *_: pytest.fail("predict_step was called"))
    assert Job.from_method("mnad", {}).task == "anomaly"


def test_given_limit_replaces_the_default_limit():
    job = create_job("cpu", "trainer.max_epochs=50")
    assert job.trainer_options == {"max_epochs": 50}
    assert job.row == "mnad (trainer.max_epochs=50)"


@pytest.mark.parametrize(
    ("suite_name", "override", "expected_row"),
    [
        ("cpu", f"trainer.max_steps={DEFAULT_STEP_COUNT}", "mnad"),
        ("cpu", "data.batch_size=8", "mnad (data.batch_size=8)"),  # the loader's default, but not the module's
        ("paper", f"trainer.max_steps={DEFAULT_STEP_COUNT}", f"mnad (trainer.max_steps={DEFAULT_STEP_COUNT})"),
    ],
)
def test_row_name_shows_only_an_effective_change(suite_name, override, expected_row):
    assert create_job(suite_name, override).row == expected_row


@pytest.mark.slow
def test_imported_checkpoint_keeps_its_own_options(anomaly_datamodule):
    trainer = create_trainer(max_steps=1)
    trainer.fit(build_method("mnad"), datamodule=anomaly_datamodule.with_options(TINY_CLIP_OPTIONS))
    trainer.save_checkpoint("model.ckpt")
    (job,) = create_checkpoint_jobs(load_suite("demo"), Path("model.ckpt"), None, [])
    assert job.data_options.image_size == TINY_CLIP_OPTIONS.image_size
    assert job.trainer_options == {}


@pytest.mark.slow
def test_record_has_the_paper_protocol_of_a_plain_module(run_cli, ped2):
    overrides = [f"--set={name}={value}" for name, value in (TINY_SETTINGS["mnad"] | {"trainer.max_steps": 1}).items()]
    run_cli("bench", "--datasets", "ucsd-ped2", "--methods", "mnad", "--out", "runs", *overrides)
    assert load_results("runs")["paper_protocol"].tolist() == ["per-video"]
