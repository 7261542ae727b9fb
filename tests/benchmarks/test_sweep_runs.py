"""Sweeps in `bench`: what is trained, what is stored, and what is reused."""

from pathlib import Path

import pytest

from vadbench import load_results
from vadbench.benchmarks import job_execution, runner, sweep_files
from vadbench.benchmarks.commands import bench
from vadbench.leaderboard.reports.sweeps import SELECTION_NOTE

pytestmark = pytest.mark.slow


@pytest.fixture
def run_bench(run_cli, ped2, suite, monkeypatch):
    """Run the tiny annealing-vrnn with one seed. The plots have their own tests, and are not saved."""
    monkeypatch.setattr(sweep_files, "collect_sweeps", lambda rows: [])
    return lambda *arguments, **options: run_cli(
        "bench", "--suite", suite, "--methods", "annealing-vrnn", "--seeds", 0, *arguments, **options
    )


def get_modification_times():
    return {path: path.stat().st_mtime_ns for path in Path("runs").glob("*/*/*/seed-*/*.*")}


def test_results_name_the_swept_settings(run_bench):
    run_bench("--sweep", "steps=1,2", "--set", "hidden=2")
    results = load_results("runs")
    assert results["sweep_row"].tolist() == ["annealing-vrnn"] * 2
    assert results["swept_settings"].tolist() == [("steps",)] * 2
    assert results["training_steps"].tolist() == [1, 2]


def test_extended_sweep_runs_only_its_new_points(run_bench, trained_rows):
    run_bench("--sweep", "steps=1")
    previous_times = get_modification_times()
    run_bench("--sweep", "steps=1", "hidden=4,2")  # 4 is the recipe's value
    run_bench("--sweep", "steps=1,2")
    expected_rows = [f"annealing-vrnn ({values})" for values in ("steps=1", "hidden=2, steps=1", "steps=2")]
    assert trained_rows == expected_rows
    assert set(load_results("runs")["row"]) == set(expected_rows)
    assert previous_times.items() < get_modification_times().items()


def test_interrupted_sweep_resumes_at_its_unfinished_point(run_bench, trained_rows, monkeypatch):
    train = job_execution.train

    def interrupt_second_point(job, *arguments):
        if trained_rows:
            raise KeyboardInterrupt
        return train(job, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(job_execution, "train", interrupt_second_point)
        run_bench("--sweep", "steps=1,2", exit_code=130)
    run_bench("--sweep", "steps=1,2")
    assert trained_rows == ["annealing-vrnn (steps=1)", "annealing-vrnn (steps=2)"]
    assert load_results("runs")["row"].tolist() == trained_rows


def test_overview_of_a_sweep_has_the_note_about_test_labels(run_bench):
    run_bench("--sweep", "steps=1")
    overview = Path("runs/leaderboard.md").read_text(encoding="utf-8").split("\n## ")[1]
    assert "annealing-vrnn (steps=1)" in overview
    assert SELECTION_NOTE in overview


def test_run_of_an_override_joins_the_sweep(run_bench, trained_rows):
    run_bench("--set", "steps=1")
    run_bench("--sweep", "steps=1")
    assert len(trained_rows) == 1
    assert load_results("runs")["swept_settings"].tolist() == [("steps",)]


def test_concurrent_executor_trains_shared_weights_first(run_bench, trained_rows, monkeypatch):
    stages = []

    def execute_tasks(tasks):
        stages.append([task.job.row for task in tasks])
        return runner.run_sequentially(tasks)

    monkeypatch.setattr(bench, "create_executor", lambda *arguments: execute_tasks)
    run_bench("--sweep", "steps=1", "score=psnr,loss")
    assert stages == [["annealing-vrnn (score=psnr, steps=1)"], ["annealing-vrnn (score=loss, steps=1)"]]
    assert trained_rows == stages[0]


def test_invalid_last_value_is_reported_before_any_training(run_bench, trained_rows):
    assert "'steps': 'many'" in run_bench("--sweep", "steps=1,many", expect_failure=True)
    assert trained_rows == []


def test_checkpoint_cannot_be_swept(run_cli):
    output = run_cli("bench", "--checkpoint", "model.ckpt", "--sweep", "steps=1,2", expect_failure=True)
    assert "does not take --sweep" in output
