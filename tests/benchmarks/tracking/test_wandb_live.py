"""Logging to W&B during training. Every test uses offline mode, so nothing reaches the service."""

import json
import pickle
import sys
from datetime import timedelta
from pathlib import Path
from threading import Event
from unittest.mock import patch

import pytest
import torch
import wandb

from vadbench.benchmarks import training
from vadbench.benchmarks.tasks import AnomalyTask
from vadbench.benchmarks.tracking import guard, samples
from vadbench.leaderboard.records import read_record

from helpers.logging_modules import INTERRUPTION_FILE
from helpers.miniature import TINY_SETTINGS
from helpers.wandb_runs import list_export_markers, read_offline_runs

pytestmark = pytest.mark.slow

STEP_COUNT = 6
ALL_STEPS = list(range(STEP_COUNT))
PLAIN = "helpers.plain_modules:PlainPredictor"
MEDIA_LOGGING = "helpers.logging_modules:MediaLoggingPredictor"
INTERRUPTED = "helpers.logging_modules:InterruptedPredictor"
TRAINER_OPTIONS = {"max_steps": STEP_COUNT, "log_every_n_steps": 1}


@pytest.fixture
def run_row(run_cli, ped2, suite):
    """Run `bench` on one row. The leaderboard's W&B run is left out, to save time."""

    def run(method, *arguments, use_wandb=True, dataset="ucsd-ped2", expect_failure=False, **row):
        row = {"method": method, "data": {"clip_length": 2, "batch_size": 2}, "trainer": TRAINER_OPTIONS} | row
        suite.write_text(json.dumps({"datasets": dataset, "seeds": [0], "rows": {"model": row}}))
        arguments += ("--wandb", "offline") if use_wandb else ()
        with patch("vadbench.benchmarks.tracking.tracker.WandbTracker.export_summary"):
            return run_cli("bench", "--suite", suite, "--methods", "model", *arguments, expect_failure=expect_failure)

    return run


def find_run_directory(output_directory="runs"):
    return next(Path(output_directory).glob("small/*/*/seed-0"))


def list_steps(runs, key):
    return [row["train/step"] for run in runs for row in run.history if key in row]


def list_captions(run, key):
    return [row[f"{key}.captions"] for row in run.history if f"{key}.captions" in row]


def test_losses_and_samples_are_logged_before_the_evaluation(run_row):
    with patch.object(AnomalyTask, "evaluate", side_effect=RuntimeError):
        run_row(PLAIN, expect_failure=True)
    (run,) = read_offline_runs()
    assert list_steps([run], "train/loss") == ALL_STEPS
    assert list_steps([run], "train/samples.captions") == [0, STEP_COUNT]
    assert [caption.split(":")[0] for caption in list_captions(run, "train/samples")[0]] == [
        "Train001, frame 4",
        "Train002, frame 5",
    ]
    assert run.config["trainer"] == TRAINER_OPTIONS
    assert run.exit_code == 1


def test_validation_and_final_metrics_join_one_run_that_is_not_exported_again(run_row):
    data_options = {"clip_length": 2, "val_fraction": 0.5}
    run_row(PLAIN, data=data_options)
    run_row(PLAIN, data=data_options)
    (run,) = read_offline_runs()
    record = read_record(find_run_directory() / "record.json")
    validation_losses = [row["val/loss"] for row in run.history if "val/loss" in row]
    assert validation_losses[-1] == pytest.approx(record.training.validation["val/loss"], abs=1e-5)
    assert [len(captions) for captions in list_captions(run, "val/samples")] == [1, 1]
    assert list_captions(run, "train/samples") == []
    assert run.history[-1]["auc/standard"] == record.metrics["standard"].auc
    assert run.config["data"] == record.data_options
    assert "variant" in run.config
    assert run.exit_code == 0


def test_folds_share_one_run_and_only_the_first_logs_samples(run_row, med):
    run_row("helpers.plain_modules:PlainClassifier", dataset="med", protocols="held-out")
    (run,) = read_offline_runs()
    for key in ("train/loss", "fold-2/train/loss", "fold-3/train/loss"):
        assert list_steps([run], key) == ALL_STEPS
    assert {key for row in run.history for key in row if key.endswith("samples.captions")} == {
        "train/samples.captions",
        "samples.captions",
    }
    assert "kappa" in run.history[-1]


@pytest.mark.parametrize("process_count", [1, 2])
def test_own_logging_of_a_module_reaches_the_run_once(run_row, process_count):
    run_row(MEDIA_LOGGING, "--ddp", process_count)
    (run,) = read_offline_runs()
    assert list_captions(run, "inputs") == [["first"]]
    assert [row["is_wandb_logger"] for row in run.history if "is_wandb_logger" in row] == [True]
    assert (run.config["note"], run.config["depth"]) == ("own", 3)
    assert run.config["seed"] == 0
    assert list_steps([run], "train/loss") == ALL_STEPS
    assert list_steps([run], "train/samples.captions") == [0, STEP_COUNT]


@pytest.mark.parametrize(
    ("method", "row"),
    [
        ("helpers.logging_modules:StatefulPredictor", {}),
        ("sp-mlmegan", {"data": {}, "settings": TINY_SETTINGS["sp-mlmegan"]}),
    ],
)
def test_samples_after_every_step_change_no_weight_or_score(run_row, monkeypatch, method, row):
    monkeypatch.setattr(samples, "MIN_SAMPLE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(samples, "MAX_SAMPLE_TIME_FRACTION", 1)
    run_row(method, "--out", "reference", use_wandb=False, **row)
    run_row(method, **row)
    actual, expected = find_run_directory(), find_run_directory("reference")
    assert list_steps(read_offline_runs(), "train/samples.captions") == [*ALL_STEPS, STEP_COUNT]
    actual_weights, expected_weights = (torch.load(path / "model.ckpt")["state_dict"] for path in (actual, expected))
    torch.testing.assert_close(actual_weights, expected_weights, rtol=0, atol=0)
    assert (actual / "scores.csv").read_bytes() == (expected / "scores.csv").read_bytes()


@pytest.mark.parametrize(("use_wandb_first", "use_wandb_second"), [(True, True), (False, True), (True, False)])
def test_interrupted_training_gives_one_complete_run(run_row, monkeypatch, use_wandb_first, use_wandb_second):
    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL", timedelta(0))
    Path(INTERRUPTION_FILE).touch()
    run_row(INTERRUPTED, use_wandb=use_wandb_first, expect_failure=True)
    run_row(INTERRUPTED, use_wandb=use_wandb_second)
    run_row(INTERRUPTED)
    fragments = read_offline_runs()
    assert len({fragment.metadata.run_id for fragment in fragments}) == 1
    assert sorted(set(list_steps(fragments[-1:], "train/loss"))) == ALL_STEPS
    assert len([row for fragment in fragments for row in fragment.history if "auc/standard" in row]) == 1


def test_invocation_logs_in_the_process_that_unpickles_it_with_its_own_service(run_row, monkeypatch):
    def run_copies(tasks):
        for task in tasks:
            monkeypatch.setenv("WANDB_SERVICE", "the service of the submitting machine")
            yield task, pickle.loads(pickle.dumps(task))()

    with patch("vadbench.benchmarks.commands.bench.create_executor", return_value=run_copies):
        run_row(PLAIN)
    (run,) = read_offline_runs()
    assert list_steps([run], "train/samples.captions") == [0, STEP_COUNT]
    assert "auc/standard" in run.history[-1]


def test_reused_weights_get_a_run_with_their_training_logs(run_row):
    run_row(PLAIN, use_wandb=False)
    find_run_directory().parent.rename(find_run_directory().parent.with_name("other"))
    with patch.object(training, "_fit", side_effect=AssertionError):
        run_row(PLAIN)
    (run,) = read_offline_runs()
    assert list_steps([run], "train/loss") == ALL_STEPS


def test_failed_log_call_is_repaired_from_the_csv_logs(run_row, caplog):
    original_log = wandb.Run.log

    def log_except_step_2(wandb_run, row):
        if row.get("trainer/global_step") == 2:
            raise ConnectionError
        original_log(wandb_run, row)

    with patch.object(wandb.Run, "log", log_except_step_2):
        run_row(PLAIN)
    (run,) = read_offline_runs()
    assert caplog.text.count("Cannot export") == 1
    assert sorted(set(list_steps([run], "train/loss"))) == ALL_STEPS
    assert "auc/standard" in run.history[-1]


def test_failed_finish_keeps_the_result_and_the_retry_continues_the_run(run_row):
    with patch.object(wandb.Run, "finish", side_effect=TimeoutError):
        run_row(PLAIN)
    assert (find_run_directory() / "record.json").exists()
    assert list_export_markers() == []
    run_row(PLAIN)
    assert len({run.metadata.run_id for run in read_offline_runs()}) == 1
    assert len(list_export_markers()) == 1


def test_module_that_logs_media_trains_although_init_fails(run_row):
    with patch.object(wandb, "init", side_effect=ConnectionError):
        run_row(MEDIA_LOGGING)
    assert (find_run_directory() / "record.json").exists()


def test_module_that_logs_media_trains_although_wandb_cannot_be_imported(run_row, monkeypatch, caplog):
    with monkeypatch.context() as modules:
        modules.setitem(sys.modules, "wandb", None)
        modules.delitem(sys.modules, "vadbench.benchmarks.tracking.client", raising=False)
        run_row(MEDIA_LOGGING)
    assert "import of wandb" in caplog.text
    assert (find_run_directory() / "record.json").exists()


def test_blocked_log_call_times_out_once_and_keeps_the_result(run_row, monkeypatch, caplog):
    test_finished = Event()
    original_fit = training._fit

    def fit_with_short_timeout(*arguments):
        with patch.object(guard, "CALL_TIMEOUT_SECONDS", 0.5):
            original_fit(*arguments)

    monkeypatch.setattr(training, "_fit", fit_with_short_timeout)
    with patch.object(wandb.Run, "log", side_effect=lambda row: test_finished.wait()) as log:
        run_row(MEDIA_LOGGING)
    test_finished.set()
    assert log.call_count <= 1
    assert "no response within" in caplog.text
    assert (find_run_directory() / "record.json").exists()
    assert list_export_markers() == []
