"""Fixtures that the whole test suite shares."""

import atexit
import gc
import os
import shutil

import numpy as np
import pytest
import torch
from hypothesis import settings

from vadbench.benchmarks.cli import main
from vadbench.datamodules.crowd_module import CrowdDataModule
from vadbench.datamodules.datasets.med import Med
from vadbench.datamodules.datasets.synthetic_anomaly import Synthetic
from vadbench.datamodules.modules import AnomalyDataModule
from vadbench.datamodules.registry import DATASETS

from helpers.miniature import PED2, SMALL_CROWD_DATASET, TINY_SETTINGS, write_official_layout
from helpers.scenes import generate_video, read_csv_rows, write_video

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
if not os.environ.get("VADBENCH_TEST_HUB"):
    os.environ["HF_HUB_OFFLINE"] = "1"


# The libraries' millions of objects are never garbage. Freezing them keeps garbage collection from traversing them.
gc.freeze()
atexit.register(gc.unfreeze)  # nanobind extensions would report frozen objects as leaks


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def isolate_directories(tmp_path, monkeypatch):
    """Keep every test out of the user's data, cache and working directories."""
    monkeypatch.setenv("VADBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("VADBENCH_DATA", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def ped2(tmp_path, monkeypatch):
    """Write a miniature Ped2 to ./data, register it as `ucsd-ped2`, and return its UCSDped2 directory."""
    monkeypatch.setitem(DATASETS, "ucsd-ped2", PED2)
    return write_official_layout(tmp_path / "data")


@pytest.fixture(scope="session")
def anomaly_datamodule(tmp_path_factory):
    dataset = Synthetic(train_videos=2, test_videos=3, length=24)
    return AnomalyDataModule(dataset, cache=tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def crowd_datamodule(tmp_path_factory):
    return CrowdDataModule(SMALL_CROWD_DATASET, cache=tmp_path_factory.mktemp("cache"))


@pytest.fixture
def med(crowd_datamodule, tmp_path, monkeypatch):
    """Write a miniature MED to ./data, register it as `med`, and return its directory."""
    dataset = Med([(1, 2), (3, 4), (5, 6)])
    dataset.suffix = SMALL_CROWD_DATASET.suffix
    monkeypatch.setitem(DATASETS, "med", dataset)
    return shutil.copytree(crowd_datamodule.manifest.detections.parent, tmp_path / "data" / "Motion_Emotion_Dataset")


@pytest.fixture(scope="session")
def detector_directory(tmp_path_factory):
    """A tiny, untrained DETR that detects one centered person of half the frame's width and height."""
    from transformers import DetrConfig, DetrForObjectDetection, DetrImageProcessor, ResNetConfig

    backbone = ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], layer_type="basic")
    layers = {
        f"{part}_{size}": 1 for part in ("encoder", "decoder") for size in ("layers", "attention_heads", "ffn_dim")
    }
    model = DetrForObjectDetection(DetrConfig(backbone_config=backbone, d_model=8, num_queries=2, **layers))
    model.config.id2label = {0: "person", 1: "bicycle"}
    for head, bias in ((model.class_labels_classifier, [5.0, 0, 0]), (model.bbox_predictor.layers[-1], [0.0] * 4)):
        head.weight.data.zero_()
        head.bias.data = torch.tensor(bias)
    directory = tmp_path_factory.mktemp("detector")
    model.save_pretrained(directory)
    DetrImageProcessor().save_pretrained(directory)
    return directory


@pytest.fixture(scope="session")
def camera_checkpoint(tmp_path_factory):
    """A camera model of the scene in `helpers.scenes`. Its training video, normal.mp4, is in the same directory."""
    directory = tmp_path_factory.mktemp("camera")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VADBENCH_CACHE", str(directory))
        assert not main(
            [
                "fit",
                str(write_video(directory / "normal.mp4", generate_video(300))),
                "--out",
                str(directory / "gate.ckpt"),
            ]
        )
    return directory / "gate.ckpt"


@pytest.fixture
def run_cli(capsys):
    """Run a command, assert its exit code, and return its standard output, with standard error after a failure."""

    def run(*arguments, expect_failure=False, exit_code=None):
        capsys.readouterr()
        actual_exit_code = main([str(argument) for argument in arguments])
        output = capsys.readouterr()
        if exit_code is None:
            exit_code = 1 if expect_failure else 0
        assert actual_exit_code == exit_code, output.err
        return output.out + output.err if actual_exit_code else output.out

    return run


@pytest.fixture
def suite(tmp_path):
    """A suite file for the miniature Ped2."""
    path = tmp_path / "small.yaml"
    path.write_text(
        "datasets: ucsd-ped2\nseeds: [0, 1]\n"
        f"rows:\n  annealing-vrnn:\n    settings: {TINY_SETTINGS['annealing-vrnn']}\n"
    )
    return path


@pytest.fixture
def run_score(run_cli, camera_checkpoint):
    """Run `score --out report`, and return its output and each event's video, start frame and end frame."""

    def run(*arguments, model=camera_checkpoint, **options):
        output = run_cli("score", model, *arguments, "--out", "report", **options)
        return output, [
            (row["video"], int(row["start_frame"]), int(row["end_frame"])) for row in read_csv_rows("report/events.csv")
        ]

    return run
