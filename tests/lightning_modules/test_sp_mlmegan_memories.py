"""SP-MLMEGAN's second stage depends on its memories and on the flow, and the flow memory extends its score."""

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from torch.nn import functional

from vadbench.lightning_modules.execution import REFERENCE_EXECUTION
from vadbench.lightning_modules.sp_mlmegan.batches import CubeBatch
from vadbench.lightning_modules.sp_mlmegan.flow_memory import FlowMemory
from vadbench.lightning_modules.sp_mlmegan.memory import MemoryModule

from helpers.miniature import build_method


def generate_cubes(cube_count, seed):
    """Return cubes of smooth random textures that move right by one pixel per frame."""
    noise = np.random.default_rng(seed).normal(size=(cube_count, 32, 32))
    textures = (128 + 400 * gaussian_filter(noise, 3, axes=(1, 2), mode="wrap")).clip(0, 255).astype(np.uint8)
    frames = np.stack([np.roll(textures, shift, axis=2) for shift in range(8)], axis=1)
    flow = torch.tensor([1, 0] * 3).half()[:, None, None].repeat(cube_count, 1, 32, 32)
    return CubeBatch(torch.from_numpy(frames), flow, center_y=torch.zeros(cube_count))


def build_reference_method(**settings):
    method = build_method("sp-mlmegan", **settings)
    method.execution = REFERENCE_EXECUTION
    return method


def predict_frame_8(method, cubes):
    frames, flow = method.preprocess_cubes(cubes)
    return method(frames[..., :6, :], flow).second_stage


@pytest.mark.slow
def test_trained_second_stage_cannot_predict_without_its_memories():
    method = build_reference_method(widths=[16, 24, 32, 48], slots=100)
    optimizer = torch.optim.Adam(method.second_stage.parameters(), lr=0.003)
    for step in range(150):
        cubes = generate_cubes(4, seed=step)
        target = method.preprocess_cubes(cubes)[0][..., 7:, :]
        optimizer.zero_grad()
        functional.mse_loss(predict_frame_8(method, cubes), target).backward()
        optimizer.step()
    method.requires_grad_(False)
    test_cubes = generate_cubes(16, seed=1000)
    frames, _ = method.preprocess_cubes(test_cubes)
    copy_error = (
        (method(frames[..., 2:6, :]).first_stage - frames[..., 7:, :]).square().mean()
    )  # of no predicted change

    error = method.compute_errors(test_cubes)[:, 1].mean()
    for memory in method.second_stage.memories.values():
        memory.register_forward_hook(lambda _, __, output: (torch.zeros_like(output[0]), output[1]))
    ablated_error = method.compute_errors(test_cubes)[:, 1].mean()

    assert error < 0.5 * copy_error
    assert ablated_error > 0.8 * copy_error


def test_only_the_memories_reach_the_predicted_change_if_the_deepest_level_has_one():
    method = build_reference_method(memory_levels=[2, 3]).requires_grad_(False)
    inputs = torch.randn(2, 36, 16, 16)
    assert not torch.allclose(*method.second_stage(inputs)[0], atol=1e-5)
    for memory in method.second_stage.memories.values():
        memory.items.zero_()
    torch.testing.assert_close(*method.second_stage(inputs)[0])


def test_normalized_memory_centers_its_queries_and_scales_its_output():
    torch.manual_seed(0)
    normalized_memory = MemoryModule(10, 4, temperature=0.1, is_normalized=True)
    plain_memory = MemoryModule(10, 4, temperature=0.1)
    plain_memory.load_state_dict(normalized_memory.state_dict())
    features = torch.rand(2, 4, 3, 3)
    expected = 2 * plain_memory(features - features.mean(dim=1, keepdim=True))[0]
    torch.testing.assert_close(normalized_memory(features)[0], expected)


def test_flow_memory_reconstructs_from_the_weighted_mean_flow_of_every_slot():
    def create_batch(slot_weights, speed):
        return torch.tensor(slot_weights).expand(1, 2, 2, 3), torch.full((1, 6, 4, 4), speed)

    flow_memory = FlowMemory(slot_count=3, patch_size=2)
    flow_memory.fit([create_batch([1.0, 0, 0], 1.0), create_batch([0.5, 0.5, 0], 4.0)])
    # The slots store (1 + 0.5 * 4) / 1.5 = 2, 4, and 0 for the unused one.
    assert float(flow_memory(*create_batch([0.5, 0.25, 0.25], 5.0))) == pytest.approx((5 - 2) ** 2)


def test_flow_weight_adds_the_scaled_flow_error_to_the_score(anomaly_datamodule):
    paper_method = build_reference_method().requires_grad_(False)
    variant = build_reference_method(flow_weight=3).requires_grad_(False)
    variant.error_scaler.std[2] = 2
    cubes, _, _ = variant.cube_extractor.extract_cubes(
        anomaly_datamodule.test_videos[0].frames[:9], None, None, variant.device
    )
    flow_errors = np.square(cubes["flow"].astype(float)).mean(axis=(1, 2, 3))  # an unfitted memory stores zero flow
    assert flow_errors.min() > 0
    added_scores = variant.score_cubes(cubes) - paper_method.score_cubes(cubes)
    assert added_scores.numpy() == pytest.approx(1.5 * flow_errors, rel=1e-3)
