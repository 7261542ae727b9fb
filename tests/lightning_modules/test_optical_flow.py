"""The direction and the shape of DIS and RAFT flow."""

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from torchvision.models.optical_flow import raft_large

from vadbench.errors import InvalidValueError
from vadbench.lightning_modules.components.optical_flow import RAFT_STRIDE, compute_optical_flow

CPU = torch.device("cpu")
RAFT_ITERATION_COUNT = 12


@pytest.fixture
def texture(rng):
    return (128 + 400 * gaussian_filter(rng.normal(size=(64, 100)), 2.5)).clip(0, 255).astype(np.uint8)


def test_dis_flow_equals_the_image_translation(texture):
    flow = compute_optical_flow(texture, np.roll(texture, (-1, 3), (0, 1)), "dis", None, CPU)
    assert np.median(flow, axis=(0, 1)) == pytest.approx([3, -1], abs=0.2)


@pytest.mark.parametrize("size", [(1, 1), (7, 100), (64, 9), (20, 2000)])
def test_dis_accepts_frames_of_any_size(texture, size):
    frame = np.resize(texture, size)
    assert compute_optical_flow(frame, frame, "dis", None, CPU).shape == (*size, 2)


def test_missing_raft_weights_error_names_the_setting(texture):
    with pytest.raises(InvalidValueError, match="set raft_weights to its path"):
        compute_optical_flow(texture, texture, "raft", "raft.pth", CPU)


@pytest.mark.slow
def test_raft_uses_the_weights_file(texture, tmp_path):
    network = raft_large()
    output_layer = network.update_block.flow_head.conv2  # every iteration adds its bias to the backward flow
    output_layer.weight.data.zero_()
    output_layer.bias.data = torch.tensor([-3.0, 1.0]) / (RAFT_ITERATION_COUNT * RAFT_STRIDE)
    torch.save(network.state_dict(), tmp_path / "raft.pth")
    flow = compute_optical_flow(texture, texture, "raft", str(tmp_path / "raft.pth"), CPU)
    assert flow.shape == (64, 100, 2)
    assert np.median(flow, axis=(0, 1)) == pytest.approx([3, -1], abs=0.01)
