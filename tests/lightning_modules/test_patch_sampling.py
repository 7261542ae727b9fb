"""Point selection, patch extraction, and the smoothing of patch scores into anomaly maps."""

from functools import partial

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from vadbench.errors import InvalidValueError
from vadbench.lightning_modules.components.patch_sampling.maps import MAP_SIZE, ScoreMapSmoother, SpatialNormalizer
from vadbench.lightning_modules.components.patch_sampling.sampler import PatchSampler
from vadbench.lightning_modules.components.patch_sampling.selectors import (
    MAX_PEAK_COUNT,
    ForegroundSelector,
    InterestPointSelector,
    MovingCellSelector,
)

from helpers.miniature import build_method, create_trainer

PATCH_SIZE = 16
SELECTOR_FACTORIES = {
    "foreground": partial(ForegroundSelector, PATCH_SIZE, min_foreground_ratio=0.1, background_frames=50),
    "interest-points": partial(InterestPointSelector, motion_threshold=5, pooling_sigma=2),
    "moving-cells": partial(MovingCellSelector, PATCH_SIZE, motion_threshold=2),
}


def sample_patches(selector, frames, max_height=240):
    """Return the patches of every 3-frame clip of `frames` [time, height, width]."""
    sampler = PatchSampler(selector, max_height=max_height, blur_sigma=0, patch_frame_count=3, patch_size=PATCH_SIZE)
    return sampler.push_frames(torch.tensor(frames[..., None]))


@pytest.fixture
def noise_frames(rng):
    return rng.integers(0, 256, (3, 200, 200), dtype=np.uint8)


@pytest.mark.parametrize("max_height", [64, 48])
@pytest.mark.parametrize("selector_name", SELECTOR_FACTORIES)
def test_selector_samples_a_moving_block_and_ignores_noise(selector_name, max_height, rng):
    frames = rng.integers(100, 103, (30, 64, 96), dtype=np.uint8)
    for frame_index in range(20, 30):
        left = 3 * frame_index - 30
        frames[frame_index, 34:46, left : left + 8] = 220
    patches_by_frame = sample_patches(SELECTOR_FACTORIES[selector_name](), frames, max_height)
    assert [patches.size for patches in patches_by_frame[:17]] == [0] * 17
    patches = patches_by_frame[24]  # its middle frame has the index 25
    block_center = torch.tensor([40, 49])
    assert patches.size > 0
    assert (patches.positions * torch.tensor([64, 96]) - block_center).abs().max() < PATCH_SIZE


def test_patch_contains_the_pixels_around_its_position(noise_frames):
    (patches,) = sample_patches(InterestPointSelector(motion_threshold=5, pooling_sigma=1), noise_frames)
    assert patches.size > 0
    for pixels, position in zip(patches.pixels, patches.positions, strict=True):
        top, left = ((position * 200).long() - PATCH_SIZE // 2).clamp(0, 200 - PATCH_SIZE)
        np.testing.assert_array_equal(pixels, noise_frames[:, top : top + PATCH_SIZE, left : left + PATCH_SIZE])


def test_peak_count_per_frame_is_limited(noise_frames):
    (patches,) = sample_patches(InterestPointSelector(motion_threshold=5, pooling_sigma=1), noise_frames)
    assert patches.size == MAX_PEAK_COUNT


def test_plateau_does_not_exhaust_the_peak_limit():
    frames = np.zeros((3, 200, 200), np.uint8)
    frames[1, 10:60, 10:60] = 255
    frames[1, 150:160, 150:160] = 100
    (patches,) = sample_patches(InterestPointSelector(motion_threshold=5, pooling_sigma=2), frames)
    assert (patches.positions > 0.7).any()


def test_frame_smaller_than_a_patch_is_rejected():
    with pytest.raises(InvalidValueError, match="frames of 40x12 pixels are smaller than the patch size of 16"):
        sample_patches(InterestPointSelector(motion_threshold=5, pooling_sigma=1), np.zeros((3, 12, 40), np.uint8))


@pytest.mark.parametrize("contrast", [1, 3])
def test_contrast_normalized_gradient_equals_the_speed(contrast):
    speed = 2
    moving_ramp = (np.arange(40) + speed * np.arange(3)[:, None, None]) * np.ones((16, 1)) * contrast
    (patches,) = sample_patches(MovingCellSelector(PATCH_SIZE, motion_threshold=1), moving_ramp.astype(np.uint8))
    assert patches.compute_temporal_gradients(contrast_floor=1e-6).unique().tolist() == pytest.approx([speed])


class TestSpatialNormalizer:
    positions = torch.tensor([[0.1, 0.5], [0.9, 0.5]]).repeat(1000, 1)
    gradients = torch.tensor([1.0, 4]).repeat(1000).view(-1, 1, 1, 1)

    @pytest.fixture
    def normalizer(self):
        normalizer = SpatialNormalizer()
        normalizer.update(self.gradients, self.positions)
        return normalizer

    def test_is_the_identity_without_observations(self):
        assert torch.equal(SpatialNormalizer()(self.gradients, self.positions), self.gradients)

    def test_equalizes_the_magnitudes_of_observed_positions(self, normalizer):
        assert normalizer(self.gradients, self.positions).unique().tolist() == pytest.approx([1, 1], abs=0.02)

    def test_uses_the_global_mean_at_an_unobserved_position(self, normalizer):
        actual = normalizer(torch.ones(1, 1, 1, 1), torch.tensor([[0.5, 0.0]]))
        assert float(actual) == pytest.approx(1 / 2.5, abs=0.01)


def test_smoothed_maps_match_scipy_gaussian_filter(rng):
    frame_count = 12
    temporal_radius = 4
    pseudocount = 0.5
    sigma_time, sigma_y, sigma_x = sigmas = (3.0, 2.0, 3.0)  # in frames and cells
    cells = rng.integers(MAP_SIZE, size=(frame_count, 5, 2))
    scores = rng.random((frame_count, 5))

    def filter_values(values):
        volume = np.zeros((frame_count, MAP_SIZE, MAP_SIZE))
        np.add.at(volume, (np.arange(frame_count)[:, None], cells[..., 0], cells[..., 1]), values)
        volume *= 2 * np.pi * sigma_y * sigma_x  # scales the spatial kernel to a peak of 1
        return gaussian_filter(volume, sigmas, mode="constant", radius=(temporal_radius, 20, 20))

    offsets = gaussian_filter(np.full(frame_count, pseudocount), sigma_time, mode="constant", radius=temporal_radius)
    expected = filter_values(scores) / (filter_values(1) + offsets[:, None, None])

    smoother = ScoreMapSmoother(
        (sigma_y / MAP_SIZE, sigma_x / MAP_SIZE), temporal_radius, pseudocount, torch.device("cpu")
    )
    positions = torch.tensor((cells + 0.5) / MAP_SIZE).float()
    maps = []
    for frame_scores, frame_positions in zip(torch.tensor(scores).float(), positions, strict=True):
        maps += smoother.push_scores(frame_scores, frame_positions)
    maps += smoother.flush_maps(unsampled_frame_count=0)
    np.testing.assert_allclose(torch.stack(maps), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method_name", "expected_frames"),
    [("sparse-combination", range(22, 23)), ("lu-2013", range(19, 25)), ("coding-length", range(21, 23))],
)
def test_only_frames_whose_patches_contain_a_flash_score_above_zero(
    method_name, expected_frames, anomaly_datamodule, rng
):
    method = build_method(method_name, smoothing_frames=0)
    create_trainer().fit(method, datamodule=anomaly_datamodule)
    frames = rng.integers(100, 103, (30, 64, 96, 1), dtype=np.uint8)
    frames[22, 20:40, 30:50] = rng.integers(0, 256, (20, 20, 1))
    assert method.score_video(frames).frames.nonzero()[:, 0].tolist() == list(expected_frames)
