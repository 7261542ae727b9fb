"""A cache key changes with everything that its value depends on, and with nothing else."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from vadbench.datamodules.types import CachedArray, CrowdVideo, Video
from vadbench.lightning_modules.components.detector import DETR, Detector
from vadbench.lightning_modules.crowd.forest import CrowdForest
from vadbench.lightning_modules.execution import get_device_key

from helpers.miniature import build_method

CPU = torch.device("cpu")
CUDA = torch.device("cuda")
FRAMES = np.zeros((8, 32, 32, 1), np.uint8)


def return_key(key, compute):
    """A cache that computes nothing, and returns the serialized key as the value."""
    return CachedArray(json.dumps(key), 0.0)


def get_cube_key(device, **settings):
    cube_extractor = build_method("sp-mlmegan", **settings).cube_extractor
    return cube_extractor.extract_training_cubes([Video("video", FRAMES, 10, return_key)], 1, device)[0]


def get_crowd_feature_key(method):
    return method.extract_features(CrowdVideo("video", lambda: iter(FRAMES), 10, return_key))


@pytest.mark.parametrize("settings", [{"boxes": "detector"}, {"flow": "raft"}], ids=["detector", "raft"])
def test_cubes_from_a_network_are_cached_for_each_device(settings):
    assert get_cube_key(CPU, **settings) != get_cube_key(CUDA, **settings)


def test_cubes_without_a_network_are_shared_between_devices():
    assert get_cube_key(CPU) == get_cube_key(CUDA)


def test_cubes_depend_on_the_opencv_version(monkeypatch):
    original_key = get_cube_key(CPU)
    monkeypatch.setattr("cv2.__version__", "90.0.0")
    assert get_cube_key(CPU) != original_key


@pytest.mark.parametrize("name", ["3dcnn-svm", "crowd-forest"])
def test_crowd_features_depend_on_the_opencv_version(monkeypatch, name):
    original_key = get_crowd_feature_key(build_method(name))
    monkeypatch.setattr("cv2.__version__", "90.0.0")
    assert get_crowd_feature_key(build_method(name)) != original_key


def test_classifiers_with_the_same_features_have_the_same_key():
    assert get_crowd_feature_key(build_method("crowd-forest")) == get_crowd_feature_key(build_method("causal-crowd"))


@pytest.mark.slow
def test_subclass_with_its_own_feature_extractor_has_its_own_key():
    class ScaledForest(CrowdForest):
        def create_feature_extractor(self, fps):
            return super().create_feature_extractor(2 * fps)

    assert get_crowd_feature_key(ScaledForest()) != get_crowd_feature_key(CrowdForest())


@pytest.mark.parametrize(("class_name", "suffix"), [(None, []), ("person", ["person"])])
@pytest.mark.parametrize("device", [CPU, CUDA], ids=str)
def test_detections_of_the_default_model_keep_their_released_key(monkeypatch, class_name, suffix, device):
    monkeypatch.setattr(Detector, "_get_model", lambda detector, device: None)
    key = Detector(DETR, 360, class_name).detect_cached(return_key, 7, FRAMES[0], device).values
    assert json.loads(key) == ["detections", 1, "facebook/detr-resnet-50", "", 360, *suffix, device.type, 7]


def test_detections_depend_on_the_input_height():
    detector = Detector(DETR, 360)
    assert replace(detector, height=480).key != detector.key


def test_device_key_names_a_changed_float32_precision(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "matmul", SimpleNamespace(fp32_precision="tf32"))
    assert get_device_key(CUDA) == "cuda matmul=tf32"
