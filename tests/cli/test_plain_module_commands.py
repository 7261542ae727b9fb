"""A plain LightningModule in `fit`, `score`, `check-alarms`, `speed` and `Camera`, and its ordinary checkpoint."""

import json
from pathlib import Path

import av
import pytest
import pytorch_lightning as pl
import torch

from vadbench import AnomalyDataModule, Camera, EvaluationCallback, InputError
from vadbench.benchmarks.checkpoints import load_method_checkpoint
from vadbench.datamodules.clip_options import ClipOptions
from vadbench.datamodules.datasets.synthetic_anomaly import Synthetic
from vadbench.datamodules.registry import DATASETS
from vadbench.leaderboard.records import read_records

from helpers.plain_modules import PlainClassifier, PlainPredictor
from helpers.scenes import generate_video, read_csv_rows, write_video

pytestmark = pytest.mark.slow
PREDICTOR = "helpers.plain_modules:PlainPredictor"
CLASSIFIER = "helpers.plain_modules:PlainClassifier"
OPTIONS = ClipOptions(clip_length=3, image_size=(12, 16), channels=1)
OVERRIDES = "--set", "data.clip_length=3", "data.image_size=[12,16]", "trainer.max_steps=2"


def create_trainer(**options):
    return pl.Trainer(accelerator="cpu", max_steps=2, logger=False, enable_progress_bar=False, **options)


def train_checkpoint(module, **fit_arguments):
    trainer = create_trainer(enable_checkpointing=False)
    trainer.fit(module, **fit_arguments)
    trainer.save_checkpoint("own.ckpt")
    return Path("own.ckpt")


@pytest.fixture
def data(anomaly_datamodule):
    return anomaly_datamodule.with_options(OPTIONS)


def test_ordinary_checkpoint_loads_with_its_weights_and_clip_options(data):
    module = PlainPredictor(width=3)
    method, _ = load_method_checkpoint(train_checkpoint(module, datamodule=data), PREDICTOR)
    assert (method.task, method.clip_options) == ("anomaly", OPTIONS)
    torch.testing.assert_close(method.module.cpu().state_dict(), module.state_dict())


def test_ordinary_checkpoint_needs_the_name_of_its_class(data):
    with pytest.raises(InputError, match="name it with --method"):
        load_method_checkpoint(train_checkpoint(PlainPredictor(), datamodule=data))


def test_checkpoint_without_datamodule_state_needs_clip_options(data):
    path = train_checkpoint(PlainPredictor(), train_dataloaders=data.test_dataloader())
    with pytest.raises(InputError, match="does not store its clip length"):
        load_method_checkpoint(path, PREDICTOR)
    assert load_method_checkpoint(path, PREDICTOR, clip_options=OPTIONS)[0].history == 2


def test_checkpoint_with_a_pickled_object_is_explained():
    torch.save({"hyper_parameters": {"network": torch.nn.Identity()}}, "own.ckpt")
    with pytest.raises(InputError, match=r"pickled torch\.nn\.modules\.linear\.Identity"):
        load_method_checkpoint(Path("own.ckpt"), PREDICTOR)


def test_checkpoint_is_deserialized_once(data, monkeypatch):
    def count_and_load(*arguments, **options):
        calls.append(arguments)
        return load(*arguments, **options)

    path = train_checkpoint(PlainPredictor(), datamodule=data)
    calls = []
    load = torch.load
    monkeypatch.setattr(torch, "load", count_and_load)
    load_method_checkpoint(path, PREDICTOR)
    assert len(calls) == 1


def test_score_and_camera_agree_on_a_fitted_module(run_cli):
    run_cli(
        "fit", write_video(Path("normal.mp4"), generate_video(120)), "--out", "plain.ckpt", "--method", PREDICTOR,
        *OVERRIDES, "data.clip_length=16",
    )  # fmt: skip
    path = write_video(Path("later.mp4"), generate_video(40))
    run_cli("score", "plain.ckpt", path, "--method", PREDICTOR, "--out", "report")
    scores = [float(row["score"]) for row in read_csv_rows("report/scores.csv")]
    camera = Camera("plain.ckpt", method=PREDICTOR)
    camera_scores = [camera.push(frame) for frame in read_frames(path)]
    assert len(scores) == 40
    assert camera_scores[15:] == pytest.approx(scores[15:], rel=0.01)


def read_frames(path):
    with av.open(path) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode()]


def test_fit_rejects_a_plain_classifier(run_cli):
    output = run_cli("fit", "normal.mp4", "--out", "plain.ckpt", "--method", CLASSIFIER, expect_failure=True)
    assert "is a classifier" in output


def test_score_classifies_with_an_ordinary_checkpoint(run_cli, crowd_datamodule):
    path = train_checkpoint(PlainClassifier(), datamodule=crowd_datamodule.with_options(OPTIONS))
    run_cli(
        "score", path, write_video(Path("crowd.mp4"), generate_video(20)), "--method", CLASSIFIER, "--out", "report"
    )
    assert [int(row["frame"]) for row in read_csv_rows("report/scores.csv")] == list(range(20))


def test_check_alarms_takes_a_plain_module_and_its_options(run_cli, monkeypatch):
    monkeypatch.setitem(DATASETS, "synthetic", Synthetic(train_videos=2, test_videos=1, length=40))
    output = run_cli("check-alarms", "synthetic", "--method", PREDICTOR, *OVERRIDES)
    assert "data.clip_length=3" in output.replace("\\", "")


def test_speed_reports_the_forward_bound_of_a_run_whose_metrics_trainer_test_reproduces(run_cli, ped2):
    arguments = "speed", "--methods", PREDICTOR, "--datasets", "ucsd-ped2", "--out", "runs", *OVERRIDES
    (speed,) = json.loads(run_cli(*arguments, "--json"))["methods"]
    assert speed["limits"]["forward_frames_per_second"] > 0
    assert speed["limits"]["training_arithmetic_seconds"] > 0
    ((run_directory, record),) = read_records(Path("runs")).items()
    module = PlainPredictor.load_from_checkpoint(run_directory / "model.ckpt")
    data = AnomalyDataModule("ucsd-ped2", clip_length=3, image_size=(12, 16))
    (metrics,) = create_trainer(callbacks=[EvaluationCallback()]).test(module, datamodule=data)
    assert metrics == pytest.approx({name: getattr(record.metrics["standard"], name[5:]) for name in metrics})
    assert len(metrics) == 4
