"""`EvaluationCallback` and `evaluate_scores`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from scipy.ndimage import gaussian_filter1d
from sklearn.metrics import cohen_kappa_score, roc_auc_score

from vadbench import CrowdDataModule, EvaluationCallback, FrameDifference, InputError, evaluate_scores
from vadbench.datamodules.clip_options import ClipOptions
from vadbench.datamodules.datasets.crowd_splits import select_test_labels
from vadbench.lightning_modules.sliding_window import create_stream_method

from helpers.miniature import SMALL_CROWD_DATASET
from helpers.plain_modules import PlainClassifier, PlainPredictor

pytestmark = pytest.mark.slow

ANOMALY_METRICS = ("auc", "macro_auc", "ap", "eer")
OPTIONS = ClipOptions(clip_length=3, image_size=(12, 16), batch_size=7)


def run_test(module, data=None, callback_count=1, dataloaders=None, **options):
    callbacks = [EvaluationCallback() for _ in range(callback_count)]
    trainer = pl.Trainer(accelerator="cpu", callbacks=callbacks, logger=False, enable_progress_bar=False, **options)
    trainer.test(module, dataloaders, datamodule=data, verbose=False)
    return {name: float(value) for name, value in trainer.callback_metrics.items() if name.startswith("test/")}


def compute_stream_metrics(module, data):
    method = create_stream_method(module, data.resolved_clip_options, data.task)
    outputs = {video.name: method.predict_step(video) for video in data.test_videos}
    if data.task == "anomaly":
        metrics = evaluate_scores({video: scores.frames for video, scores in outputs.items()}, data)
        return {f"test/{name}": getattr(metrics, name) for name in ANOMALY_METRICS}
    metrics = evaluate_scores(outputs, data)
    return {f"test/{name}": getattr(metrics, name) for name in ("accuracy", "mean_class_accuracy", "kappa")}


@pytest.fixture
def data(anomaly_datamodule):
    return anomaly_datamodule.with_options(OPTIONS)


@pytest.fixture
def scores(data, rng):
    return {video: rng.random(len(labels)) + labels / 4 for video, labels in data.manifest.labels.items()}


@pytest.mark.parametrize("callback_count", [1, 2])
@pytest.mark.parametrize("module_class", [PlainPredictor, FrameDifference])
def test_logged_metrics_are_those_of_the_stream(data, module_class, callback_count):
    module = module_class()
    assert run_test(module, data, callback_count) == pytest.approx(compute_stream_metrics(module, data))


def test_videos_shorter_than_a_clip_are_evaluated(data):
    data = data.with_options(OPTIONS.model_copy(update={"clip_length": 30}))
    module = PlainPredictor()
    assert run_test(module, data) == pytest.approx(compute_stream_metrics(module, data))


def test_logged_classification_metrics_are_those_of_the_stream(crowd_datamodule):
    torch.manual_seed(0)
    data = crowd_datamodule.with_options(OPTIONS.model_copy(update={"clip_length": 8, "batch_size": 64}))
    module = PlainClassifier()
    assert run_test(module, data) == pytest.approx(compute_stream_metrics(module, data))


@pytest.mark.parametrize("module_class", [PlainPredictor, FrameDifference])
@pytest.mark.parametrize("options", [{"limit_test_batches": 2}, {"fast_dev_run": True}])
def test_partial_test_set_gives_a_warning_and_no_metric(data, module_class, options, caplog):
    assert run_test(module_class(), data, **options) == {}
    assert "of 3 test videos were scored completely" in caplog.text


def test_loader_without_its_datamodule_gives_a_warning_and_no_metric(data, caplog):
    assert run_test(PlainPredictor(), dataloaders=data.test_dataloader()) == {}
    assert "datamodule=" in caplog.text


def test_test_step_that_returns_nothing_is_rejected(data):
    class Silent(PlainPredictor):
        def test_step(self, batch, batch_idx):
            pass

    with pytest.raises(InputError, match=r"Silent\.test_step returned None"):
        run_test(Silent(), data)


DDP_PROGRAM = """
import json, pathlib, sys, pytorch_lightning as pl, torch
from helpers.plain_modules import PlainPredictor
from vadbench import AnomalyDataModule, EvaluationCallback
from vadbench.datamodules.datasets.synthetic_anomaly import Synthetic

torch.manual_seed(0)
module = PlainPredictor()
data = AnomalyDataModule(Synthetic(train_videos=2, test_videos=3, length=24), cache=sys.argv[1], clip_length=2)
trainer = pl.Trainer(accelerator="cpu", devices=2, strategy="ddp_fork", callbacks=[EvaluationCallback()], logger=False)
pathlib.Path("metrics.json").write_text(json.dumps(trainer.test(module, datamodule=data)[0]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks the DDP processes")
def test_ddp_gives_the_metrics_of_one_process(data, monkeypatch):
    data = data.with_options(ClipOptions(clip_length=2))
    assert len(data.create_clip_dataset("test")) % 2  # so the distributed sampler repeats a clip
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=":")
    subprocess.run([sys.executable, "-c", DDP_PROGRAM, data.cache], check=True, timeout=300)
    torch.manual_seed(0)
    expected = compute_stream_metrics(PlainPredictor(), data)
    assert json.loads(Path("metrics.json").read_text()) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("protocol", "smooth"), [(None, lambda values: gaussian_filter1d(values, 3, mode="nearest")), ("raw", np.asarray)]
)
def test_evaluate_scores_matches_scikit_learn(data, scores, protocol, smooth):
    labels = np.concatenate(list(data.manifest.labels.values()))
    expected = roc_auc_score(labels, np.concatenate([smooth(values) for values in scores.values()]))
    assert evaluate_scores(scores, data, protocol).auc == pytest.approx(expected)


def test_evaluate_scores_uses_only_the_test_frames_of_the_paper_split(crowd_datamodule, rng):
    data = CrowdDataModule(SMALL_CROWD_DATASET, cache=crowd_datamodule.cache, protocol="paper", seed=3)
    test_labels = select_test_labels(data.manifest.labels, "paper", 3)
    probabilities = {video: rng.random((len(labels), 5)) for video, labels in test_labels.items()}
    labels = np.concatenate(list(test_labels.values()))
    predictions = np.concatenate(list(probabilities.values())).argmax(axis=1)
    expected = cohen_kappa_score(labels[labels >= 0], predictions[labels >= 0])
    assert evaluate_scores(probabilities, data).kappa == pytest.approx(expected)


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        (lambda scores, video: scores.pop(video), "lacks the test videos"),
        (lambda scores, video: scores.update(other=[]), "scores has 'other'"),
        (lambda scores, video: scores.update({video: scores[video][4:]}), r"shape \[24\].*got \[20\]"),
        (lambda scores, video: scores[video].put([2, 3], np.nan), "not finite at frame 2-3"),
    ],
)
def test_evaluate_scores_rejects_incomplete_scores(data, scores, change, expected_message):
    change(scores, next(iter(scores)))
    with pytest.raises(InputError, match=expected_message):
        evaluate_scores(scores, data)
