"""The requirements of Apple's MPS, checked on other devices: no float64 tensor and no forced foreach kernel."""

import numpy as np
import pytest
import torch

from vadbench.lightning_modules.crowd.forest import round_down_to_float32
from vadbench.lightning_modules.registry import METHODS
from vadbench.lightning_modules.sparse_combination import combinations

from helpers.miniature import build_method, create_trainer


@pytest.mark.parametrize("name", METHODS)
def test_no_float64_tensor_moves_to_the_device(name):
    state = build_method(name).to("meta").state_dict()
    assert [key for key, tensor in state.items() if tensor.is_meta and tensor.dtype == torch.float64] == []


@pytest.mark.slow
def test_gradient_clipping_works_without_foreach_kernels(anomaly_datamodule, monkeypatch):
    monkeypatch.setattr("torch.nn.utils.clip_grad._has_foreach_support", lambda tensors, device: False)
    monkeypatch.setattr("torch.nn.utils.clip_grad._device_has_foreach_support", lambda device: False)
    trainer = create_trainer()
    trainer.fit(build_method("annealing-vrnn"), datamodule=anomaly_datamodule)
    assert trainer.state.finished


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lu-2013", "sparse-combination"])
def test_sparse_combinations_score_in_float32_on_a_device_without_float64(anomaly_datamodule, monkeypatch, name):
    method = build_method(name)
    create_trainer().fit(method, datamodule=anomaly_datamodule)
    frames = anomaly_datamodule.test_videos[0].frames
    expected = method.score_video(frames).frames
    monkeypatch.setattr(combinations, "has_float64", lambda device: False)
    score_samples = method.score_samples
    dtypes = set()

    def record_dtypes(samples, online_state):
        scores, online_state = score_samples(samples, online_state)
        dtypes.update(tensor.dtype for tensor in (*scores, online_state) if tensor is not None)
        return scores, online_state

    monkeypatch.setattr(method, "score_samples", record_dtypes)
    torch.testing.assert_close(method.score_video(frames).frames, expected)
    assert dtypes == {torch.float32}


def test_rounded_thresholds_split_float32_values_as_float64_thresholds_do(rng):
    thresholds = torch.tensor(np.append(rng.normal(size=1000), [0, 0.5, -2]))
    nearest = thresholds.float()
    values = torch.stack([nearest.nextafter(nearest - 1), nearest, nearest.nextafter(nearest + 1)])
    assert torch.equal(values > round_down_to_float32(thresholds), values.double() > thresholds)


def test_float64_thresholds_of_a_checkpoint_are_rounded_down():
    forest = build_method("crowd-forest")
    thresholds = torch.full(forest.thresholds.shape, 1 - 1e-12, dtype=torch.float64)
    forest.load_state_dict(forest.state_dict() | {"thresholds": thresholds})
    assert (forest.thresholds < 1).all()
