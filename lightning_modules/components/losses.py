"""Losses between predicted and target images, both float32 [N, 1, H, W]. Every loss is a scalar mean."""

import torch
from torch import Tensor
from torchmetrics.functional.image import multiscale_structural_similarity_index_measure

from vadbench.errors import InvalidValueError

MS_SSIM_SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)  # Wang, Simoncelli and Bovik, 2003
MS_SSIM_MIN_IMAGE_SIZES = (11, 22, 44, 99, 176)  # in pixels, that torchmetrics accepts for one to five scales
MIN_MEAN_SQUARED_ERROR = 1e-10  # a duplicate frame can be predicted exactly, and its PSNR must stay finite


def compute_l1_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Return the mean absolute error."""
    return (predicted - target).abs().mean()


def compute_l2_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Return the mean squared error."""
    return (predicted - target).square().mean()


def compute_gradient_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Return the gradient difference loss of Mathieu et al. with exponent 1, summed over both image axes."""
    vertical_loss = compute_l1_loss(predicted.diff(dim=2).abs(), target.diff(dim=2).abs())
    horizontal_loss = compute_l1_loss(predicted.diff(dim=3).abs(), target.diff(dim=3).abs())
    return vertical_loss + horizontal_loss


def compute_ms_ssim_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Return 1 - MS-SSIM for images in 0..1, over as many of the five scales as the image size allows.

    Raises:
        InvalidValueError: If the images are too small for one scale.
    """
    height, width = target.shape[2:]
    scale_count = sum(min(height, width) >= min_size for min_size in MS_SSIM_MIN_IMAGE_SIZES)
    if scale_count == 0:
        raise InvalidValueError(
            f"MS-SSIM needs a frame height and width >= {MS_SSIM_MIN_IMAGE_SIZES[0]} pixels, got {width}x{height}"
        )
    scale_weights = MS_SSIM_SCALE_WEIGHTS[:scale_count]
    # The batch is passed as the channels of one image, because a depthwise filter is many times faster on a CPU.
    return 1 - multiscale_structural_similarity_index_measure(
        predicted.transpose(0, 1).contiguous(memory_format=torch.channels_last),
        target.transpose(0, 1).contiguous(memory_format=torch.channels_last),
        data_range=1.0,  # the default is estimated from the batch
        betas=tuple(weight / sum(scale_weights) for weight in scale_weights),
        normalize="simple",  # the default has no gradient on anticorrelated images
    )


def compute_psnr(mean_squared_error: Tensor) -> Tensor:
    """Return the element-wise PSNR in dB for a peak value of 1, capped at 100 dB."""
    return -10 * mean_squared_error.clamp(min=MIN_MEAN_SQUARED_ERROR).log10()
