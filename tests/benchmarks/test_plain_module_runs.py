"""A LightningModule without a vadbench base class in `bench`."""

from pathlib import Path

import pytest

from vadbench import load_results

from helpers.plain_modules import PlainPredictor

pytestmark = pytest.mark.slow

PREDICTOR = "helpers.plain_modules:PlainPredictor"
CLASSIFIER = "helpers.plain_modules:PlainClassifier"


class BatchMeanPredictor(PlainPredictor):
    def predict_step(self, batch, batch_idx):
        return self(batch.frames).mean()


@pytest.fixture
def run_bench(run_cli, ped2):
    def run(*arguments, methods=(PREDICTOR,), **options):
        return run_cli("bench", "--datasets", "ucsd-ped2", "--methods", *methods, *arguments, **options)

    return run


def test_run_is_trained_with_its_options_and_records_them(run_bench):
    run_bench("--set", "width=3", "data.clip_length=3", "data.batch_size=4", "trainer.max_epochs=2")
    run = load_results("runs").iloc[0]
    assert run["row"] == f"{PREDICTOR} (data.batch_size=4, data.clip_length=3, trainer.max_epochs=2, width=3)"
    assert run["training_steps"] == 2 * 4  # videos of 9 and 10 frames have 7 + 8 clips
    assert run["settings.width"] == 3
    assert run["data.clip_length"] == 3
    assert run["data.channels"] == 1
    assert run["trainer.max_epochs"] == 2
    assert 0 <= run["pixel_auc"] <= 1


def test_last_validation_metrics_are_recorded(run_bench):
    run_bench("--set", "data.val_fraction=0.5")
    assert load_results("runs")["validation.val/loss"].item() > 0


def test_worker_count_neither_retrains_nor_renames(run_bench, trained_rows):
    run_bench()
    run_bench("--set", "data.num_workers=2")
    assert trained_rows == [PREDICTOR]
    assert load_results("runs")["row"].tolist() == [PREDICTOR]


@pytest.mark.parametrize("section", ["data: {clip_length: 3}", "trainer: {max_steps: 1}"])
def test_seeds_with_other_options_are_not_averaged(run_bench, section):
    suite_text = f"datasets: ucsd-ped2\nrows:\n  mine:\n    method: {PREDICTOR}\n"
    Path("own.yaml").write_text(suite_text)
    run_bench("--suite", "own.yaml", "--seeds", 0, 1)
    Path("own.yaml").write_text(f"{suite_text}    {section}\n")
    run_bench("--suite", "own.yaml", "--seeds", 0)
    table = " ".join(Path("runs/leaderboard.md").read_text().split())
    assert "| mine | 1 |" in table
    assert "| mine (outdated) | 1 |" in table


def test_classifier_joins_the_kappa_table(run_cli, med):
    output = run_cli(
        "bench", "--datasets", "med", "--methods", CLASSIFIER, "--set", "data.image_size=[8,8]", "trainer.max_steps=2"
    )
    assert "Held-out Kappa" in output
    assert load_results("runs").set_index("protocol")["training_steps"].to_dict() == {"held-out": 3 * 2, "paper": 2}


def test_wrong_score_count_is_reported_before_any_row_trains(run_bench, trained_rows):
    output = run_bench(methods=[PREDICTOR, f"{__name__}:BatchMeanPredictor"], expect_failure=True)
    assert "returned scores of shape []" in output
    assert trained_rows == []


def test_validation_split_without_training_videos_is_reported_before_any_row_trains(run_bench, trained_rows):
    output = run_bench("--set", "data.val_fraction=0.9", methods=["frame-difference", PREDICTOR], expect_failure=True)
    assert "leaves none to train on" in output
    assert trained_rows == []


def test_regression_check_fails_if_the_options_are_not_the_baselines(run_cli, ped2):
    suite_text = f"datasets: ucsd-ped2\nrows:\n  mine:\n    method: {PREDICTOR}\n    settings: {{use_maps: false}}\n"
    arguments = "regression", "--suite", "own.yaml", "--methods", "mine", "--baselines", "baselines"
    Path("own.yaml").write_text(suite_text)
    run_cli(*arguments, "--accept")
    run_cli(*arguments)
    Path("own.yaml").write_text(f"{suite_text}    trainer: {{max_steps: 1}}\n")
    assert "options are not the baseline's" in run_cli(*arguments, expect_failure=True)
