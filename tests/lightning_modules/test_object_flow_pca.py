"""The features and scores of the object-flow-pca baseline."""

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from sklearn.decomposition import PCA

from vadbench.errors import InvalidValueError
from vadbench.lightning_modules.components.cubes import CUBE_DTYPE

from helpers.miniature import build_method


def generate_cubes(rng, cube_count):
    cubes = np.zeros(cube_count, CUBE_DTYPE)
    cubes["frames"] = rng.integers(0, rng.integers(20, 256, (cube_count, 1, 1, 1)), cubes["frames"].shape)
    cubes["flow"] = rng.normal(size=cubes["flow"].shape) * rng.random((cube_count, 1, 1, 1))
    return cubes


def calibrate_on_blocks(method, blocks):
    method.extract_blocks = lambda _: blocks
    method.calibrate([])


@pytest.mark.slow
def test_score_is_flow_energy_plus_the_residual_of_scikit_learn_pca(rng):
    cubes = generate_cubes(rng, 40)
    crops = cubes["frames"][:, -1].reshape(40, -1).astype(float)
    crops = (crops - crops.mean(axis=1, keepdims=True)) / np.sqrt(crops.var(axis=1, keepdims=True) + 5**2)
    pca = PCA(4, svd_solver="full").fit(crops[:30])
    residuals = np.square(crops - pca.inverse_transform(pca.transform(crops))).mean(axis=1)
    energies = np.square(cubes["flow"].astype(float)).mean(axis=(1, 2, 3))
    expected = energies / energies[:30].std(ddof=1) + 0.7 * residuals / residuals[:30].std(ddof=1)

    method = build_method("object-flow-pca", components=4, contrast_floor=5, appearance_weight=0.7)
    calibrate_on_blocks(method, [cubes[:12], cubes[:0], cubes[12:30]])

    assert method.score_cubes(cubes).numpy() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("cube_count", "expected_message"), [(0, "no box was found"), (5, "more than 5 .* got 5")])
def test_calibration_rejects_too_few_boxes(rng, cube_count, expected_message):
    with pytest.raises(InvalidValueError, match=expected_message):
        calibrate_on_blocks(build_method("object-flow-pca", components=4), [generate_cubes(rng, cube_count)])


@pytest.mark.parametrize("flow", ["dis", "dis-medium"])
def test_flow_energy_is_half_the_squared_speed(rng, flow):
    texture = (128 + 400 * gaussian_filter(rng.normal(size=(96, 128)), 3)).clip(0, 255).astype(np.uint8)
    frames = np.stack([np.roll(texture, 2 * frame_index, axis=1) for frame_index in range(8)])[..., None]
    boxes = [np.array([[40, 30, 60, 70, 1]], np.float32)] * 8
    method = build_method("object-flow-pca", boxes="imported", flow=flow, appearance_weight=0)
    torch.testing.assert_close(
        method.score_video(frames, boxes=boxes).frames.float(), torch.full((8,), 2.0), atol=0.3, rtol=0
    )
