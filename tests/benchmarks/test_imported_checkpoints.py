"""`bench --checkpoint`."""

import hashlib
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch

from vadbench import EvaluationCallback, UCSDDataModule, load_results

from helpers.miniature import build_method
from helpers.plain_modules import PlainClassifier, PlainPredictor

pytestmark = pytest.mark.slow

PREDICTOR = "helpers.plain_modules:PlainPredictor"
CLASSIFIER = "helpers.plain_modules:PlainClassifier"


def train_and_test(module, data):
    """Write model.ckpt with an ordinary Trainer, and return the test AUC."""
    trainer = pl.Trainer(
        accelerator="cpu",
        max_steps=2,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        callbacks=EvaluationCallback(),
    )
    trainer.fit(module, datamodule=data)
    trainer.save_checkpoint("model.ckpt")
    return trainer.test(module, datamodule=data, verbose=False)[0]["test/auc"]


def save_weights(module):
    """Write model.ckpt without hyperparameters or a DataModule's state."""
    torch.save({"state_dict": module.state_dict(), "pytorch-lightning_version": pl.__version__}, "model.ckpt")


@pytest.fixture
def run_bench(run_cli, ped2):
    def run(*arguments, checkpoint="model.ckpt", **options):
        return run_cli("bench", "--datasets", "ucsd-ped2", "--checkpoint", checkpoint, *arguments, **options)

    return run


def test_plain_checkpoint_gives_one_marked_run_with_the_trainers_auc(run_bench, trained_rows):
    expected_auc = train_and_test(PlainPredictor(width=3), UCSDDataModule("ped2", clip_length=3, image_size=(16, 24)))
    digest = hashlib.sha256(Path("model.ckpt").read_bytes()).hexdigest()
    output = run_bench("--suite", "cpu", "--methods", PREDICTOR)
    (run,) = load_results("runs").to_dict("records")
    assert run["auc"] == pytest.approx(expected_auc, abs=1e-4)
    assert run["checkpoint_digest"] == digest
    assert run["data.image_size"] == [16, 24]
    assert f"PlainPredictor@{digest[:8]} (trained elsewhere) | 1 |" in " ".join(output.split())
    assert trained_rows == []


def test_built_in_checkpoint_needs_no_method_name(run_bench):
    expected_auc = train_and_test(build_method("annealing-vrnn"), UCSDDataModule("ped2"))
    run_bench()
    (run,) = load_results("runs").to_dict("records")
    assert run["auc"] == pytest.approx(expected_auc, abs=0.01)
    assert run["settings.hidden"] == 4


def test_trained_run_and_each_checkpoint_keep_their_own_rows(run_bench, run_cli):
    run_cli("bench", "--datasets", "ucsd-ped2", "--methods", PREDICTOR)
    for _ in range(2):
        save_weights(PlainPredictor())
        run_bench("--methods", PREDICTOR, "--set", "data.clip_length=5")
    assert load_results("runs")["row"].nunique() == 3
    assert "outdated" not in Path("runs/leaderboard.md").read_text()


def test_unchanged_checkpoint_is_not_scored_again(run_bench):
    save_weights(PlainPredictor())
    run_bench("--methods", PREDICTOR, "--set", "data.clip_length=3")
    first_time = load_results("runs")["updated_at"].item()
    run_bench("--methods", PREDICTOR, "--set", "data.clip_length=3")
    assert load_results("runs")["updated_at"].item() == first_time


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ([], "--methods my_file:Class"),
        (["--methods", PREDICTOR], "--set data.clip_length=N"),
        (["--methods", PREDICTOR, "frame-difference"], "takes one name"),
        (["--methods", PREDICTOR, "--seeds", 0, 1], "neither --seeds nor --ddp"),
        (["--methods", PREDICTOR, "--set", "trainer.max_epochs=2"], "trains nothing"),
        (["--methods", PREDICTOR, "--set", "data.clip_length=3", "width=5"], "does not load as"),
    ],
)
def test_unusable_arguments_are_rejected(run_bench, arguments, expected_message):
    save_weights(PlainPredictor())
    assert expected_message in run_bench(*arguments, expect_failure=True)
    assert not Path("runs").exists()


@pytest.mark.parametrize("dataset", ["ucsd-ped2", "med"])
def test_classifier_is_rejected(run_bench, dataset):
    save_weights(PlainClassifier())
    arguments = "--methods", CLASSIFIER, "--datasets", dataset, "--set", "data.clip_length=3"
    assert "pooled over folds" in run_bench(*arguments, expect_failure=True)


def test_camera_model_is_rejected(run_bench, camera_checkpoint):
    assert "vadbench score --labels" in run_bench(checkpoint=camera_checkpoint, expect_failure=True)
