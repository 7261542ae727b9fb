"""`bench` from a suite to its records: reuse, resumption, failures and concurrent runners."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from pathlib import Path
from threading import Event

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter1d

from vadbench.benchmarks import job_execution, runner, training
from vadbench.benchmarks.data_config import DataConfig
from vadbench.benchmarks.jobs import expand_suite
from vadbench.benchmarks.suites import load_suite
from vadbench.leaderboard.evaluation.prediction_files.scores import read_scores
from vadbench.leaderboard.records import read_record, read_records
from vadbench.lightning_modules.annealing_vrnn.module import AnnealingVRNN
from vadbench.lightning_modules.frame_difference import FrameDifference
from vadbench.lightning_modules.stream import Scores

from helpers.miniature import PED2, TINY_SETTINGS, generate_frames, get_frame_labels, write_image
from helpers.reference_metrics import compute_pairwise_auc
from helpers.scenes import read_csv_rows

RUN_DIRECTORY = Path("runs/small/ucsd-ped2/annealing-vrnn/seed-0")
RECORD_PATH = RUN_DIRECTORY / "record.json"
SCORES_PATH = RUN_DIRECTORY / "scores.csv"
CHECKPOINT_PATH = RUN_DIRECTORY / "model.ckpt"
TIMEOUT_SECONDS = 30


@pytest.fixture
def run_bench(run_cli, ped2, suite):
    return partial(run_cli, "bench", "--suite", suite, "--methods", "annealing-vrnn", "--seeds", 0)


def replace_in_file(path, old_text, new_text):
    path.write_text(path.read_text().replace(old_text, new_text))


@pytest.mark.slow
def test_recorded_metrics_can_be_reproduced_from_the_checkpoint(run_cli, ped2, suite):
    table = run_cli("bench", "--suite", suite)
    records = read_records(Path("runs"))
    expected_runs = [(row, seed) for row in ("annealing-vrnn", "frame-difference") for seed in (0, 1)]
    assert [(record.row, record.seed) for record in records.values()] == expected_runs

    record = records[RUN_DIRECTORY]
    method = AnnealingVRNN.load_from_checkpoint(CHECKPOINT_PATH, weights_only=True)
    assert record.settings == dict(method.hparams)
    stored_scores = read_scores(SCORES_PATH, PED2.test)
    for video_name, scores in stored_scores.items():
        assert np.allclose(method.score_video(generate_frames(video_name)[..., None]).frames, scores)

    labels = np.concatenate([get_frame_labels(video_name) for video_name in stored_scores])
    smoothed_scores = [gaussian_filter1d(scores, 3, mode="nearest") for scores in stored_scores.values()]
    expected_auc = compute_pairwise_auc(np.concatenate(smoothed_scores), labels.astype(bool))
    assert record.metrics["standard"].auc == pytest.approx(expected_auc)
    assert SCORES_PATH.read_text() != (RUN_DIRECTORY.with_name("seed-1") / "scores.csv").read_text()
    assert re.search(r"\| annealing-vrnn +\| 2 +\| [\d.]+ ± [\d.]+", table)
    assert "match" in run_cli("leaderboard", "--check", "--recompute")


@pytest.mark.slow
def test_kl_and_beta_are_logged(run_bench, suite):
    replace_in_file(suite, "'steps': 6", "'steps': 30")
    run_bench()
    log_rows = read_csv_rows(next(RUN_DIRECTORY.rglob("metrics.csv")))
    assert float(log_rows[0]["beta"]) < 0.9
    assert float(log_rows[-1]["beta"]) > 0.9
    assert float(log_rows[-1]["kl"]) > 0
    assert read_record(RECORD_PATH).training.logged["beta"] == pytest.approx(1, abs=0.01)


@pytest.mark.slow
def test_run_is_retrained_only_after_its_settings_frames_or_record_change(run_bench, suite, ped2, trained_rows):
    run_bench()
    run_bench()
    assert len(trained_rows) == 1
    replace_in_file(suite, "'steps': 6", "'steps': 5")
    run_bench()
    assert len(trained_rows) == 2
    write_image(np.zeros((32, 48), np.uint8), ped2 / "Train" / "Train001" / "002.tif")
    run_bench()
    assert len(trained_rows) == 3
    RECORD_PATH.write_text("{")
    run_bench()
    assert len(trained_rows) == 4


@pytest.mark.slow
def test_changed_labels_are_evaluated_without_retraining(run_bench, ped2, trained_rows):
    run_bench()
    previous_metrics = read_record(RECORD_PATH).metrics
    replace_in_file(ped2 / "Test" / "UCSDped2.m", "[1:4]", "[6:9]")
    run_bench()
    assert len(trained_rows) == 1
    assert read_record(RECORD_PATH).metrics != previous_metrics


@pytest.mark.slow
def test_rows_that_differ_only_in_scoring_settings_are_trained_once(run_bench, suite, trained_rows):
    settings = TINY_SETTINGS["annealing-vrnn"] | {"score": "loss"}
    with suite.open("a") as file:
        file.write(f"  by loss:\n    method: annealing-vrnn\n    settings: {settings}")
    run_bench()
    variant_directory = RUN_DIRECTORY.parents[1] / "by loss" / "seed-0"
    assert trained_rows == ["annealing-vrnn"]
    assert AnnealingVRNN.load_from_checkpoint(variant_directory / "model.ckpt").hparams.score == "loss"
    assert read_scores(variant_directory / "scores.csv", PED2.test)["Test001"].min() > 0
    assert read_scores(SCORES_PATH, PED2.test)["Test001"].max() < 0


@pytest.mark.slow
def test_interrupted_run_resumes_to_the_same_scores(run_bench, monkeypatch):
    run_bench("--out", "expected")
    training_step = AnnealingVRNN.training_step
    global_steps = []

    def fail_in_fourth_call(method, *arguments):
        global_steps.append(method.global_step)
        if len(global_steps) == 4:
            raise OSError("interrupted")
        return training_step(method, *arguments)

    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL", timedelta(microseconds=1))
    monkeypatch.setattr(AnnealingVRNN, "training_step", fail_in_fourth_call)
    run_bench(expect_failure=True)
    assert not RECORD_PATH.exists()
    run_bench()
    assert global_steps == [0, 1, 2, 3, 3, 4, 5]
    assert SCORES_PATH.read_text() == Path("expected", SCORES_PATH.relative_to("runs")).read_text()
    assert read_record(RECORD_PATH).training.steps == 6


@pytest.mark.slow
def test_failure_in_scoring_preserves_the_finished_training(run_bench, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(AnnealingVRNN, "score_frames", lambda *_: 1 / 0)
        run_bench(expect_failure=True)
    monkeypatch.setattr(AnnealingVRNN, "training_step", lambda *_: 1 / 0)
    run_bench()
    assert read_record(RECORD_PATH).training.steps == 6


@pytest.mark.slow
def test_damaged_checkpoint_is_retrained(run_bench, trained_rows):
    run_bench()
    with CHECKPOINT_PATH.open("r+b") as file:
        file.seek(9000)
        file.write(b"damage" * 50)
    run_bench()
    assert len(trained_rows) == 2


@pytest.mark.slow
def test_non_finite_loss_leaves_no_record(run_bench, monkeypatch):
    monkeypatch.setattr(AnnealingVRNN, "compute_kl_weight", lambda *_: float("nan"))
    assert "not finite at step 0" in run_bench(expect_failure=True)
    assert not list(Path("runs").rglob("record.json"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("create_scores", "expected_message"),
    [
        (lambda frame_count: torch.full([frame_count], torch.nan), "no finite score for Test001 frame 0-11"),
        (lambda frame_count: torch.ones(0), "0 scores"),
    ],
    ids=["not finite", "wrong count"],
)
def test_invalid_scores_are_reported(run_cli, ped2, suite, monkeypatch, create_scores, expected_message):
    def score_frames(method, frames, state):
        return Scores(create_scores(len(frames))), None

    monkeypatch.setattr(FrameDifference, "history", 0)
    monkeypatch.setattr(FrameDifference, "score_frames", score_frames)
    assert expected_message in run_cli("bench", "--suite", suite, "--methods", "frame-difference", expect_failure=True)


@pytest.mark.slow
def test_partial_dataset_is_rejected_or_has_its_own_table(run_bench, ped2):
    run_bench()
    shutil.rmtree(ped2 / "Train" / "Train002")
    assert "Train002: not found" in run_bench(expect_failure=True)
    assert "96.56" not in run_bench("--allow-partial")  # the published AUC applies only to the complete dataset
    table_titles = re.findall("^## small.*", Path("runs/leaderboard.md").read_text(), re.M)
    assert table_titles == ["## small: ucsd-ped2", "## small: ucsd-ped2 (partial copy)"]


@pytest.mark.slow
def test_failed_run_does_not_stop_the_others(run_cli, ped2, suite, monkeypatch):
    monkeypatch.setattr(FrameDifference, "score_frames", lambda *_: 1 / 0)
    output = run_cli("bench", "--suite", suite, "--seeds", 0, expect_failure=True)
    assert "1 of 2 runs failed:\n  frame-difference on ucsd-ped2, seed 0" in output
    assert "annealing-vrnn" in Path("runs/leaderboard.md").read_text()


@pytest.mark.slow
def test_two_runners_with_one_output_directory_train_each_run_once(ped2, suite, monkeypatch):
    jobs = expand_suite(load_suite(str(suite)))[:2]
    first_job_started = Event()
    second_job_finished = Event()
    started_seeds = []

    def execute_job(task, *arguments):
        started_seeds.append(task.job.seed)
        if len(started_seeds) == 1:  # the first runner holds the lock of seed 0 until the second has deferred it
            first_job_started.set()
            assert second_job_finished.wait(TIMEOUT_SECONDS)
        finished_run = job_execution.execute_job(task, *arguments)
        second_job_finished.set()
        return finished_run

    monkeypatch.setattr(runner, "execute_job", execute_job)
    with ThreadPoolExecutor(2) as executor:
        first_runner = executor.submit(runner.run_jobs, jobs, Path("runs"), DataConfig())
        assert first_job_started.wait(TIMEOUT_SECONDS)
        second_runner = executor.submit(runner.run_jobs, jobs, Path("runs"), DataConfig())
    first_records = {run.job.seed: run.record for run in first_runner.result().runs}
    second_records = {run.job.seed: run.record for run in second_runner.result().runs}
    assert started_seeds[:2] == [0, 1]
    assert len(first_records) == 2
    assert first_records == second_records  # a second training would have different timings
