"""Detector architectures, load errors and hub revisions."""

import os
import shutil

import numpy as np
import pytest
import torch

from vadbench.benchmarks.jobs import Job
from vadbench.datamodules.modules import AnomalyDataModule
from vadbench.errors import InvalidValueError
from vadbench.lightning_modules.components import detector
from vadbench.lightning_modules.components.detector import DETR, DETR_REVISION, Detector

from helpers.miniature import build_method

CPU = torch.device("cpu")
FRAME = np.random.default_rng(0).integers(0, 256, (80, 130, 3), dtype=np.uint8)
MODEL_NAME = "example/detector"
FIRST_COMMIT = "a" * 40
SECOND_COMMIT = "b" * 40


@pytest.fixture
def store_hub_model(detector_directory, tmp_path, monkeypatch):
    """Store the tiny detector in an offline hub cache, as the `main` revision that a new process would see."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def clear_process_caches():
        detector._resolve_hub_commit.cache_clear()
        detector._load_model.cache_clear()

    def store(name, commit):
        repository = tmp_path / "hub" / f"models--{name.replace('/', '--')}"
        snapshot_directory = shutil.copytree(detector_directory, repository / "snapshots" / commit)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / "main").write_text(commit)
        clear_process_caches()
        return snapshot_directory

    yield store
    clear_process_caches()


@pytest.fixture(scope="module")
def rt_detr_directory(tmp_path_factory):
    """A tiny RT-DETR with random weights."""
    from transformers import RTDetrConfig, RTDetrForObjectDetection, RTDetrImageProcessor, RTDetrResNetConfig

    torch.manual_seed(0)
    backbone = RTDetrResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, layer_type="basic", out_indices=[2, 3, 4]
    )
    config = RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=[8] * 3,
        decoder_in_channels=[8] * 3,
        encoder_hidden_dim=8,
        d_model=8,
        encoder_ffn_dim=8,
        decoder_ffn_dim=8,
        decoder_layers=1,
        num_queries=3,
        num_denoising=0,
    )
    directory = tmp_path_factory.mktemp("rt-detr")
    RTDetrForObjectDetection(config).save_pretrained(directory)
    RTDetrImageProcessor().save_pretrained(directory)
    return directory


@pytest.mark.parametrize("channel_count", [1, 3])
def test_local_detector_returns_boxes_in_source_pixels(detector_directory, channel_count):
    boxes = Detector(str(detector_directory), 32).detect(np.zeros((80, 120, channel_count), np.uint8), CPU)
    assert boxes == pytest.approx(np.array([(30, 20, 90, 60, 0.987)] * 2), abs=0.01)


@pytest.mark.parametrize("defect", ["missing", "empty", "corrupt", "incomplete"])
def test_load_error_includes_download_instructions(detector_directory, tmp_path, defect):
    from safetensors.torch import load_file, save_file

    model_directory = tmp_path / "model"
    weights_path = model_directory / "model.safetensors"
    match defect:
        case "empty":
            model_directory.mkdir()
        case "corrupt":
            shutil.copytree(detector_directory, model_directory)
            weights_path.write_bytes(b"not weights")
        case "incomplete":
            shutil.copytree(detector_directory, model_directory)
            weights = {key: tensor.clone() for key, tensor in load_file(weights_path).items() if "bbox" not in key}
            save_file(weights, weights_path)
    with pytest.raises(InvalidValueError, match="hf download"):
        Detector(str(model_directory), 32).detect(np.zeros((32, 32, 1), np.uint8), CPU)


def test_missing_extra_is_reported_before_any_run_starts(run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr(detector, "find_spec", lambda package: None)
    (tmp_path / "suite.yaml").write_text("datasets: synthetic\nrows: {sp-mlmegan: {settings: {boxes: detector}}}")
    assert "pip install '.[detector]'" in run_cli("bench", "--suite", "suite.yaml", expect_failure=True)
    assert not (tmp_path / "runs").exists()


@pytest.mark.skipif(
    not (os.environ.get("VADBENCH_TEST_HUB") and os.environ.get("VADBENCH_TEST_DATA")),
    reason="VADBENCH_TEST_HUB or VADBENCH_TEST_DATA is not set",
)
def test_hub_detr_detects_the_cyclist_in_ped2():
    frame_index = 130
    manifest = AnomalyDataModule("ucsd-ped2", os.environ["VADBENCH_TEST_DATA"]).manifest
    boxes = Detector(DETR, 360).detect(list(manifest.test.videos[0].read())[frame_index], CPU)
    anomaly_mask = manifest.masks["Test001"]()[frame_index]
    detection_mask = np.zeros_like(anomaly_mask)
    for left, top, right, bottom in boxes[boxes[:, 4] > 0.5, :4].clip(min=0).astype(int):
        detection_mask[top:bottom, left:right] = True
    assert detection_mask[anomaly_mask].mean() > 0.7
    assert detection_mask.mean() < 0.2


@pytest.mark.slow
@pytest.mark.parametrize("height", [64, 72, 100])
def test_rt_detr_accepts_frames_of_any_size(rt_detr_directory, height):
    assert Detector(str(rt_detr_directory), height).detect(FRAME, CPU).shape == (3, 5)


def test_detr_gets_frames_at_exactly_the_requested_height(detector_directory):
    detr = Detector(str(detector_directory), 40)
    shapes = []
    _, model = detr._get_model(CPU)
    with model.register_forward_pre_hook(
        lambda module, args, kwargs: shapes.append(kwargs["pixel_values"].shape[2:]), with_kwargs=True
    ):
        detr.detect(FRAME, CPU)
    assert shapes == [(40, 65)]


def test_enclosing_autocast_does_not_change_detections(detector_directory):
    detr = Detector(str(detector_directory), 32)
    with torch.autocast("cpu", torch.bfloat16):
        actual = detr.detect(FRAME, CPU)
    assert np.array_equal(actual, detr.detect(FRAME, CPU))


def test_default_model_is_loaded_at_its_pinned_revision(store_hub_model):
    store_hub_model(DETR, DETR_REVISION)
    (store_hub_model(DETR, SECOND_COMMIT) / "model.safetensors").write_bytes(b"not weights")
    assert len(Detector(DETR, 32).detect(FRAME, CPU)) == 2


def test_new_commit_of_a_hub_model_changes_the_key(store_hub_model):
    store_hub_model(MODEL_NAME, FIRST_COMMIT)
    original_key = Detector(MODEL_NAME, 32).key
    store_hub_model(MODEL_NAME, SECOND_COMMIT)
    assert Detector(MODEL_NAME, 32).key != original_key


def test_revision_in_the_name_selects_that_commit(store_hub_model):
    store_hub_model(MODEL_NAME, FIRST_COMMIT)
    (store_hub_model(MODEL_NAME, SECOND_COMMIT) / "model.safetensors").write_bytes(b"not weights")
    assert len(Detector(f"{MODEL_NAME}@{FIRST_COMMIT}", 32).detect(FRAME, CPU)) == 2


@pytest.mark.parametrize(("name", "settings"), [("sp-mlmegan", {"boxes": "detector"}), ("crowd-forest", {})])
def test_method_lists_the_commit_of_its_detector(store_hub_model, name, settings):
    store_hub_model(MODEL_NAME, FIRST_COMMIT)
    assert build_method(name, detector=MODEL_NAME, **settings).list_pretrained_identities() == [FIRST_COMMIT]


def test_unavailable_hub_model_is_an_input_error(store_hub_model):
    with pytest.raises(InvalidValueError, match="hf download"):
        Detector(MODEL_NAME, 32).detect(FRAME, CPU)


def test_new_commit_of_a_hub_model_changes_the_training_digest(store_hub_model):
    store_hub_model(MODEL_NAME, FIRST_COMMIT)
    job = Job.from_method("crowd-forest", {"detector": MODEL_NAME})
    original_digest = job.compute_training_digest()
    store_hub_model(MODEL_NAME, SECOND_COMMIT)
    assert job.compute_training_digest() != original_digest
