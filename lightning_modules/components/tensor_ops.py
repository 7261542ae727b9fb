"""Fast equivalents of standard tensor operations, and the conversion of frames to patch grids.

Every docstring names the operation that the function equals, so that the models can be read without the optimization.
Shapes use N for the batch, C for channels, H for the height and W for the width.
"""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from vadbench.datamodules.types import Frames

LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # of red, green and blue, from ITU-R BT.601
INTEGER_DTYPES_BY_BYTE_COUNT = {2: torch.int16, 4: torch.int32, 8: torch.int64}
MIN_GAUSSIAN_EXPONENT = -20  # lower exponents lead to denormal numbers, which are very slow on a CPU


def to_gray(frames: Tensor) -> Tensor:
    """Convert uint8 frames [N, H, W, 1 or 3] to uint8 grayscale [N, H, W], as the weighted sum of RGB."""
    if frames.shape[3] == 1:
        return frames[..., 0]
    if frames.is_cpu and len(frames) > 0:  # OpenCV is about 20 times faster than torch here
        stacked_rows = frames.reshape(-1, *frames.shape[2:]).numpy()
        return torch.from_numpy(cv2.cvtColor(stacked_rows, cv2.COLOR_RGB2GRAY)).view(frames.shape[:3])
    red, green, blue = (frames[..., channel].float().mul_(weight) for channel, weight in enumerate(LUMA_WEIGHTS))
    return red.add_(green).add_(blue).round_().byte()


def to_gray_array(frames: Frames) -> NDArray[np.uint8]:
    """Apply `to_gray` to a copy of an array [N, H, W, 1 or 3], which may be read-only."""
    return to_gray(torch.from_numpy(np.array(frames))).numpy()


def convert_frames_to_patches(frames: Tensor, height: int, patch_size: int) -> Tensor:
    """Convert frames to grayscale, resize them, and make every pixel of a square patch a channel.

    A convolution over patches does the work of a wide strided one, in a shape that suits matrix units.

    Args:
        frames: uint8 [N, H, W, 1 or 3].
        height: Target height in pixels. The aspect ratio is kept, and both sides are rounded to whole patches.
        patch_size: Side of a patch in pixels.

    Returns:
        uint8 [N, patch_size², rows, columns].
    """
    source_height = frames.shape[1]
    row_count, column_count = (max(round(side * height / source_height / patch_size), 1) for side in frames.shape[1:3])
    target_size = (row_count * patch_size, column_count * patch_size)
    images = to_gray(frames)[:, None]
    if images.shape[2:] != target_size:
        is_downscaling = target_size[0] < source_height
        images = functional.interpolate(images.float(), target_size, mode="bilinear", antialias=is_downscaling)
        images = images.round_().byte()
    return pixel_unshuffle(images, patch_size)


def convert_patches_to_images(patches: Tensor) -> Tensor:
    """Convert gray levels [N, patch_size², rows, columns] to float32 images [N, 1, H, W] in 0..1."""
    patch_size = round(patches.shape[1] ** 0.5)
    return functional.pixel_shuffle(patches, patch_size).float() / 255


def pixel_unshuffle(images: Tensor, factor: int) -> Tensor:
    """Equal `functional.pixel_unshuffle(images, factor)` in channels-last layout. It is not differentiable.

    Where a row of a patch has the size of an integer type, it is copied as one element.
    """
    batch_size, channel_count, height, width = images.shape
    row_count = height // factor
    column_count = width // factor
    word_dtype = INTEGER_DTYPES_BY_BYTE_COUNT.get(factor * images.itemsize, images.dtype)
    words_per_patch_row = factor * images.itemsize // word_dtype.itemsize
    words = images.contiguous().view(-1).view(word_dtype)
    words = words.view(batch_size, channel_count, row_count, factor, column_count, words_per_patch_row)
    values = words.permute(0, 2, 4, 1, 3, 5).reshape(-1).view(images.dtype)
    return values.view(batch_size, row_count, column_count, channel_count * factor**2).permute(0, 3, 1, 2)


def depth_to_space(features: Tensor, factor: int) -> Tensor:
    """Equal a pixel shuffle whose input channels are ordered (row, column, channel), as in ONNX's DepthToSpace.

    In channels-last layout this order copies runs of channels, where `functional.pixel_shuffle` copies single values.

    Args:
        features: [N, factor² * C, H, W].
        factor: The upscaling factor.

    Returns:
        [N, C, H * factor, W * factor].
    """
    batch_size, _, height, width = features.shape
    blocks = features.permute(0, 2, 3, 1).unflatten(3, (factor, factor, -1)).transpose(2, 3)
    return blocks.reshape(batch_size, height * factor, width * factor, -1).permute(0, 3, 1, 2)


def upsample_and_add(fine: Tensor, coarse: Tensor, projection: nn.Conv2d) -> Tensor:
    """Equal `fine + functional.interpolate(projection(coarse), scale_factor=2)` for a 1x1 `projection` with a bias.

    Repeating the filters upsamples horizontally, and broadcasting whole rows upsamples vertically.
    """
    assert projection.bias is not None
    repeated = functional.conv2d(coarse, projection.weight.repeat(2, 1, 1, 1), projection.bias.repeat(2))
    fine_channels_last = fine.permute(0, 2, 3, 1)
    row_pairs = fine_channels_last.flatten(2).unflatten(1, (-1, 2))
    summed_rows = row_pairs + repeated.permute(0, 2, 3, 1).flatten(2)[:, :, None]
    return summed_rows.reshape(fine_channels_last.shape).permute(0, 3, 1, 2)


def divide_and_convolve(images: Tensor, channel_divisors: Tensor, convolution: nn.Conv2d) -> Tensor:
    """Equal `convolution(images / channel_divisors[:, None, None])`, by dividing the weights, which are far fewer."""
    weight = convolution.weight / channel_divisors[:, None, None]
    return functional.conv2d(images, weight, convolution.bias, convolution.stride, convolution.padding)


def slice_batch(features: Tensor, start: int) -> Tensor:
    """Equal `features[start:]` for [N, C, H, W]. The gradient is channels-last, which that of a plain slice is not."""
    return features.permute(0, 2, 3, 1)[start:].permute(0, 3, 1, 2)


def crop_top_left(features: Tensor, height: int, width: int) -> Tensor:
    """Equal `features[..., :height, :width]`, without the copy in the backward pass if nothing is cropped."""
    if features.shape[-2:] == (height, width):
        return features
    return features[..., :height, :width]


def unfold_time(sequence: Tensor, window_length: int, clip_count: int) -> Sequence[Tensor]:
    """Equal `Tensor.unfold` along time with step 1, as one view for every position in the sliding window.

    Args:
        sequence: [T * clip_count, ...], ordered by time and then by clip.
        window_length: Number of time steps in a window.
        clip_count: Number of clips that are interleaved in `sequence`.

    Returns:
        `window_length` tensors [(T - window_length + 1) * clip_count, ...].
    """
    window_count = len(sequence) - (window_length - 1) * clip_count
    if window_count == clip_count:  # a split has one gradient buffer, and slices have one per slice
        return sequence.split(clip_count)
    return [sequence[start : start + window_count] for start in range(0, window_length * clip_count, clip_count)]


def sum_squares(values: Tensor, dim: int) -> Tensor:
    """Equal `values.square().sum(dim)`, without a temporary tensor of the input's size. It is not differentiable."""
    return torch.linalg.vector_norm(values, dim=dim).square_()


def gaussian_blur(images: Tensor, sigma: float) -> Tensor:
    """Equal a Gaussian filter that is renormalized at the borders, as two matrix products.

    Args:
        images: float32 [..., S, S]. The cost grows with S³, so this suits small images.
        sigma: Standard deviation in pixels.
    """
    positions = torch.arange(images.shape[-1], device=images.device)
    exponents = ((positions[:, None] - positions) / sigma).square() / -2
    weights = exponents.clamp(min=MIN_GAUSSIAN_EXPONENT).softmax(dim=1)
    return weights @ (images @ weights.T)


def conv_relu_max_pool2d(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Equal `max_pool2d(relu(conv2d(inputs, weight, bias, padding=1)), 2)`, faster when gradients are disabled.

    Args:
        inputs: [N, in_channels, H, W], with even H and W.
        weight: [out_channels, in_channels, 3, 3].
        bias: [out_channels].

    Returns:
        [N, out_channels, H / 2, W / 2].
    """
    # ReLU commutes with max pooling, so it runs on the pooled tensor, which is 4 times smaller.
    if torch.is_grad_enabled():
        return functional.max_pool2d(functional.conv2d(inputs, weight, bias, padding=1), 2).relu()
    if weight.shape[1] > 1:
        # Elementwise maxima of strided views are faster than max_pool2d, which also computes indices.
        features = functional.conv2d(inputs, weight, bias, padding=1)
        row_maxima = torch.maximum(features[:, :, ::2], features[:, :, 1::2])
        return torch.maximum(row_maxima[..., ::2], row_maxima[..., 1::2]).relu_()
    # A single input channel underuses the vector units, so the four positions of a pooling window are computed as
    # channel groups of one convolution with stride 2.
    shifted_weights = [functional.pad(weight, (x, 1 - x, y, 1 - y)) for x in (0, 1) for y in (0, 1)]
    stacked_weight = torch.cat(shifted_weights).to(memory_format=torch.channels_last)
    features = functional.conv2d(inputs, stacked_weight, bias.repeat(4), stride=2, padding=1)
    pair_maxima = torch.maximum(*features.chunk(2, dim=1))
    return torch.maximum(*pair_maxima.chunk(2, dim=1)).relu_()
