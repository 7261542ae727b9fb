"""The early exit and the magnitude variant of lu-2013."""

import pytest
import torch

from vadbench.lightning_modules.components.patch_sampling.sampler import Patches
from vadbench.lightning_modules.sparse_combination.lu import Lu2013, select_errors


def create_noise_cubes(noise_stds, positions):
    pixels = torch.randn(len(noise_stds), 6, 10, 10, generator=torch.Generator().manual_seed(0))
    return Patches(pixels=pixels * noise_stds.view(-1, 1, 1, 1), positions=positions)


def calibrate_method(cubes, monkeypatch, **hyperparameters):
    method = Lu2013(components=10, vectors=2, max_combinations=2, **hyperparameters)
    monkeypatch.setattr(method, "sample_training_patches", lambda videos, frame_count: [cubes])
    method.calibrate([])
    return method


@pytest.mark.parametrize(("early_exit_bound", "expected"), [(0.2, [0.15, 0.2, 0.5]), (None, [0.01, 0.1, 0.3])])
def test_early_exit_selects_the_first_acceptable_or_the_last_error(early_exit_bound, expected):
    errors = torch.tensor([[0.15, 0.01, 0.3, torch.inf], [0.4, 0.2, 0.1, torch.inf], [0.3, 0.6, 0.5, torch.inf]])
    assert select_errors(errors, early_exit_bound).tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("keep_magnitudes", "expected_factor"), [(False, 1), (True, 9)])
def test_only_the_magnitude_variant_depends_on_the_gradient_scale(keep_magnitudes, expected_factor, monkeypatch):
    cubes = create_noise_cubes(torch.full((100,), 10.0), torch.full((100, 2), 0.5))
    method = calibrate_method(cubes, monkeypatch, keep_magnitudes=keep_magnitudes)
    scaled_errors = method(cubes._replace(pixels=3 * cubes.pixels))
    torch.testing.assert_close(scaled_errors, expected_factor * method(cubes), rtol=1e-3, atol=0)


@pytest.mark.parametrize(("normalize_errors_by_location", "expected_ratio"), [(False, 4), (True, 1)])
def test_error_normalization_equalizes_locations(normalize_errors_by_location, expected_ratio, monkeypatch):
    positions = torch.tensor([[0.2, 0.2], [0.8, 0.8]]).repeat(200, 1)
    cubes = create_noise_cubes(torch.tensor([10.0, 20.0]).repeat(200), positions)
    method = calibrate_method(
        cubes, monkeypatch, keep_magnitudes=True, normalize_errors_by_location=normalize_errors_by_location
    )
    (scores,), _ = method.score_samples([cubes], None)
    low_noise_score, high_noise_score = scores.view(-1, 2).mean(dim=0)
    assert float(high_noise_score / low_noise_score) == pytest.approx(expected_ratio, rel=0.2)
