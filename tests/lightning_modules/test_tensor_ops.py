"""Every optimized tensor operation equals the standard operation that its docstring names."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter
from torch import nn
from torch.nn import functional

from vadbench.lightning_modules.components import tensor_ops


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def test_to_gray_equals_the_weighted_sum_of_rgb():
    frames = torch.randint(256, (2, 5, 7, 3), dtype=torch.uint8)
    expected = frames.float() @ torch.tensor([0.299, 0.587, 0.114])
    torch.testing.assert_close(tensor_ops.to_gray(frames).float(), expected, atol=0.51, rtol=0)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("factor", [1, 2, 3, 4, 8])
def test_pixel_unshuffle_equals_the_functional_version(factor, dtype):
    images = torch.randint(256, (2, 3, 2 * factor, 3 * factor)).to(dtype)
    assert torch.equal(tensor_ops.pixel_unshuffle(images, factor), functional.pixel_unshuffle(images, factor))


def test_pixel_unshuffle_returns_channels_last_layout():
    patches = tensor_ops.pixel_unshuffle(torch.randn(2, 3, 4, 6), 2)
    assert patches.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("factor", [1, 2, 4])
def test_depth_to_space_equals_pixel_shuffle_of_reordered_channels(factor):
    features = torch.randn(2, 3 * factor**2, 4, 5)
    reordered = features.unflatten(1, (factor**2, 3)).transpose(1, 2).flatten(1, 2)
    assert torch.equal(tensor_ops.depth_to_space(features, factor), functional.pixel_shuffle(reordered, factor))


def test_upsample_and_add_equals_nearest_interpolation_and_addition():
    fine = torch.randn(2, 4, 6, 8)
    coarse = torch.randn(2, 5, 3, 4)
    projection = nn.Conv2d(5, 4, 1)
    expected = fine + functional.interpolate(projection(coarse), scale_factor=2)
    torch.testing.assert_close(tensor_ops.upsample_and_add(fine, coarse, projection), expected)


def test_divide_and_convolve_equals_convolution_of_divided_images():
    images = torch.randn(2, 3, 6, 8)
    divisors = torch.tensor([2.0, 0.5, 3.0])
    convolution = nn.Conv2d(3, 4, 3, stride=2, padding=1)
    expected = convolution(images / divisors[:, None, None])
    torch.testing.assert_close(tensor_ops.divide_and_convolve(images, divisors, convolution), expected)


@pytest.mark.parametrize("start", [0, 1, -2])
def test_slice_batch_equals_a_slice(start):
    features = torch.randn(4, 3, 2, 5)
    assert torch.equal(tensor_ops.slice_batch(features, start), features[start:])


def test_slice_batch_has_a_channels_last_gradient():
    features = torch.randn(4, 3, 2, 5, requires_grad=True)
    (gradient,) = torch.autograd.grad(tensor_ops.slice_batch(features, 1).sum(), features)
    assert gradient.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(("height", "width"), [(4, 5), (3, 5), (2, 2)])
def test_crop_top_left_equals_a_slice(height, width):
    features = torch.randn(2, 3, 4, 5)
    assert torch.equal(tensor_ops.crop_top_left(features, height, width), features[..., :height, :width])


@pytest.mark.parametrize("clip_count", [1, 2])
@pytest.mark.parametrize("window_length", [1, 3, 5])
def test_unfold_time_equals_tensor_unfold(window_length, clip_count):
    sequence = torch.randn(5, clip_count, 4)
    expected = sequence.unfold(0, window_length, 1).flatten(0, 1)
    windows = tensor_ops.unfold_time(sequence.flatten(0, 1), window_length, clip_count)
    assert torch.equal(torch.stack(windows, dim=-1), expected)


def test_sum_squares_equals_square_and_sum():
    values = torch.randn(2, 16, 5)
    torch.testing.assert_close(tensor_ops.sum_squares(values, dim=1), values.square().sum(dim=1))


def test_gaussian_blur_equals_a_renormalized_gaussian_filter():
    images = torch.rand(2, 16, 16)
    filter_options = {"sigma": 1.5, "mode": "constant", "radius": 15}
    weight_sums = gaussian_filter(np.ones((16, 16)), **filter_options)
    expected = gaussian_filter(images.numpy(), axes=(1, 2), **filter_options) / weight_sums
    np.testing.assert_allclose(tensor_ops.gaussian_blur(images, 1.5), expected, atol=1e-5)


@pytest.mark.parametrize("is_grad_enabled", [False, True])
@pytest.mark.parametrize("in_channels", [1, 3])
def test_conv_relu_max_pool2d_equals_the_three_operations(in_channels, is_grad_enabled):
    inputs = torch.randn(2, in_channels, 8, 12)
    weight = torch.randn(5, in_channels, 3, 3)
    bias = torch.randn(5)
    expected = functional.max_pool2d(functional.conv2d(inputs, weight, bias, padding=1).relu(), 2)
    with torch.set_grad_enabled(is_grad_enabled):
        actual = tensor_ops.conv_relu_max_pool2d(inputs, weight, bias)
    torch.testing.assert_close(actual, expected)


@given(row_count=st.integers(1, 5), column_count=st.integers(1, 5), patch_size=st.integers(1, 8))
def test_frames_round_trip_through_patches(row_count, column_count, patch_size):
    height = row_count * patch_size
    frames = np.random.default_rng(0).integers(0, 256, (2, height, column_count * patch_size, 1), dtype=np.uint8)
    patches = tensor_ops.convert_frames_to_patches(torch.from_numpy(frames), height, patch_size)
    assert np.allclose(tensor_ops.convert_patches_to_images(patches)[:, 0] * 255, frames[..., 0])


def test_frame_size_is_rounded_to_whole_patches():
    frames = torch.zeros(1, 158, 238, 1, dtype=torch.uint8)
    assert tensor_ops.convert_frames_to_patches(frames, height=158, patch_size=4).shape == (1, 16, 40, 60)


def test_grayscale_conversion_and_resizing_match_pillow(rng):
    frame = rng.integers(0, 256, (60, 90, 3), dtype=np.uint8)
    expected = Image.fromarray(frame).convert("L").resize((36, 24), Image.Resampling.BILINEAR)
    patches = tensor_ops.convert_frames_to_patches(torch.from_numpy(frame[None]), height=24, patch_size=1)
    assert np.allclose(patches[0, 0], expected, atol=1)
