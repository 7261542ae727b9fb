"""`load_results`."""

import math
from pathlib import Path

import pytest

from vadbench.errors import InputError
from vadbench.leaderboard.reports.dataframe import load_results

RELEASED_RUNS = Path(__file__).parents[2] / "compatibility/0.3.0/runs"


def test_line_holds_the_identity_settings_and_metrics_of_its_run(store_run):
    store_run("a", seed=3, auc=0.9, per_video_auc=0.8, settings={"steps": 2})
    (run,) = load_results("runs").to_dict("records")
    expected = {
        "task": "anomaly",
        "suite": "cpu",
        "dataset": "ucsd-ped2",
        "row": "annealing-vrnn",
        "seed": 3,
        "auc": 0.9,
        "per-video.auc": 0.8,
        "settings.steps": 2,
        "logged.kl": 3,
        "run_directory": Path("runs/a"),
    }
    assert {column: run[column] for column in expected} == expected
    assert math.isnan(run["kappa"])


def test_each_task_has_its_own_metric_as_the_primary_one():
    results = load_results(RELEASED_RUNS)
    assert set(results["task"]) == {"anomaly", "classification"}
    assert results["primary_metric"].equals(results["auc"].fillna(results["kappa"]))


def test_superseded_runs_are_ignored(store_run):
    store_run("a")
    store_run("superseded/a", seed=1)
    assert load_results("runs")["seed"].tolist() == [0]


def test_directory_without_runs_gives_the_columns_and_no_lines():
    results = load_results(".")
    assert results.empty
    assert "auc" in results


def test_missing_directory_is_an_error():
    with pytest.raises(InputError, match="absent"):
        load_results("absent")
