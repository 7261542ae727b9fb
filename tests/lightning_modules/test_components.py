"""The components that frame predictors have in common: losses, learning-rate schedules and training clips."""

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from vadbench.datamodules.types import Video
from vadbench.errors import InvalidValueError
from vadbench.lightning_modules.clips import ClipBatches
from vadbench.lightning_modules.components.losses import (
    MS_SSIM_SCALE_WEIGHTS,
    compute_gradient_loss,
    compute_l1_loss,
    compute_l2_loss,
    compute_ms_ssim_loss,
)
from vadbench.lightning_modules.components.schedulers import compute_warmup_cosine_factor


def create_image_batch(image):
    return torch.tensor(image, dtype=torch.float32)[None, None]


@pytest.mark.parametrize(
    ("compute_loss", "expected"),
    [(compute_l1_loss, 3.5 / 4), (compute_l2_loss, 3.25 / 4), (compute_gradient_loss, 0.5 / 2 + 0.5 / 2)],
)
def test_loss_matches_a_worked_example(compute_loss, expected):
    predicted = create_image_batch([[0, 1], [0, 0.5]])
    target = create_image_batch([[1, 0], [1, 1]])
    assert compute_loss(predicted, target) == expected


def compute_reference_ms_ssim(x, y, scale_count):
    def compute_local_mean(image):
        return gaussian_filter(image, 1.5, mode="mirror", radius=5)

    def downsample_image(image):
        return image.reshape(len(image) // 2, 2, -1, 2).mean(axis=(1, 3))

    scale_weights = MS_SSIM_SCALE_WEIGHTS[:scale_count]
    ms_ssim = 1.0
    for scale_index, weight in enumerate(scale_weights):
        mean_x = compute_local_mean(x)
        mean_y = compute_local_mean(y)
        covariance = compute_local_mean(x * y) - mean_x * mean_y
        variance_sum = compute_local_mean(x * x) - mean_x**2 + compute_local_mean(y * y) - mean_y**2
        structure = (2 * covariance + 0.03**2) / (variance_sum + 0.03**2)
        luminance = (2 * mean_x * mean_y + 0.01**2) / (mean_x**2 + mean_y**2 + 0.01**2)
        term = (luminance * structure).mean() if scale_index == scale_count - 1 else structure[5:-5, 5:-5].mean()
        ms_ssim *= ((1 + term) / 2) ** (weight / sum(scale_weights))
        x = downsample_image(x)
        y = downsample_image(y)
    return ms_ssim


@pytest.mark.parametrize(("image_size", "scale_count"), [(64, 3), (192, 5)])
def test_ms_ssim_matches_its_definition(rng, image_size, scale_count):
    # The image is dark, so that a data range estimated from it would change the result.
    predicted = gaussian_filter(rng.random((image_size, image_size)), 1) / 2
    target = predicted + rng.normal(0, 0.03, predicted.shape)
    actual = 1 - compute_ms_ssim_loss(create_image_batch(predicted), create_image_batch(target))
    assert float(actual) == pytest.approx(compute_reference_ms_ssim(predicted, target, scale_count), abs=1e-4)


@pytest.mark.parametrize("height", [11, 21, 22, 43, 44, 98, 99, 175, 176])
def test_ms_ssim_has_a_gradient_on_anticorrelated_images_at_every_scale_count(rng, height):
    target = create_image_batch(rng.random((height, height + 3)))
    predicted = (1 - target).requires_grad_()
    compute_ms_ssim_loss(predicted, target).backward()
    assert predicted.grad.isfinite().all()
    assert predicted.grad.any()


def test_ms_ssim_rejects_images_smaller_than_its_filter():
    image = torch.zeros(1, 1, 10, 20)
    with pytest.raises(InvalidValueError, match=">= 11 pixels, got 20x10"):
        compute_ms_ssim_loss(image, image)


@pytest.mark.parametrize(("step", "expected"), [(0, 0.2), (4, 0.996), (50, 0.5), (100, 0)])
def test_learning_rate_warms_up_linearly_and_decays_along_a_cosine(step, expected):
    assert compute_warmup_cosine_factor(step, step_count=100) == pytest.approx(expected, abs=1e-3)


@pytest.fixture
def frames_with_local_motion(rng):
    frames = np.tile(rng.integers(0, 256, (1, 96, 128, 1), dtype=np.uint8), (10, 1, 1, 1))
    frames[:, 70:78, 10:18] = np.arange(10).reshape(-1, 1, 1, 1) * 20
    return frames


@pytest.fixture
def clip_batches(frames_with_local_motion):
    videos = [Video("moving", frames_with_local_motion, 10), Video("too short", frames_with_local_motion[:3], 10)]
    return ClipBatches(videos, steps=2, batch_size=40, length=4, crop=0.25, seed=0)


def test_clip_batch_is_reproducible(clip_batches):
    assert torch.equal(clip_batches[0].frames, clip_batches[0].frames)


def test_clip_batches_differ_between_steps(clip_batches):
    first_batch, second_batch = clip_batches
    assert not torch.equal(first_batch.boxes, second_batch.boxes)


def test_clip_is_the_crop_that_its_box_describes(clip_batches, frames_with_local_motion):
    clips = clip_batches[0]
    pixel_boxes = (clips.boxes.numpy() * [96, 128, 96, 128]).round().astype(int)
    for clip, (top, left, bottom, right) in zip(clips.frames.unbind(1), pixel_boxes, strict=True):
        cropped_frames = frames_with_local_motion[:, top:bottom, left:right]
        assert any(np.array_equal(clip, cropped_frames[start : start + 4]) for start in range(7))


def test_clip_sampling_prefers_motion_without_excluding_static_regions(clip_batches):
    frames = clip_batches[0].frames
    has_motion = (frames[0] != frames[1]).flatten(1).any(dim=1)
    assert 0.75 < has_motion.float().mean() < 1
