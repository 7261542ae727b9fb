"""The description of a cuboid by a joint histogram of its pixels' edge orientations and speeds."""

import torch
from torch import Tensor

from vadbench.lightning_modules.components.patch_sampling.sampler import DEFAULT_CONTRAST

ORIENTATION_BIN_COUNT = 4  # over 180 degrees, because the polarity of an edge is ignored
MAX_SPEED = 3.5  # the center of the last speed bin, which also counts all faster pixels
HALF_WEIGHT_DIFFERENCE = 8  # gray levels per frame; a pixel with this temporal gradient has a weight of 0.5


def compute_histograms(pixels: Tensor, gains: Tensor, contrast_floor: float | None, speed_bin_count: int) -> Tensor:
    """Return the histogram of every cuboid, [cuboid, orientation * speed].

    A pixel's speed is its temporal gradient divided by its spatial gradient, which estimates the motion across its
    edge. Its weight rises from 0 to 1 with the temporal gradient, and is split linearly between the adjacent bins. A
    histogram sums to the mean weight of the cuboid's pixels, without those on the border.

    Args:
        pixels: [cuboid, time, height, width], in gray levels.
        gains: [cuboid]. The factors by which the speeds are multiplied.
        contrast_floor: Added in quadrature to the spatial gradient, in gray levels per pixel. With None, the divisor
            is `DEFAULT_CONTRAST`.
        speed_bin_count: Number of speed bins, whose centers are evenly spaced from 0 to `MAX_SPEED`.
    """
    frame_sums = pixels[:, 1:] + pixels[:, :-1]
    gradients_y = (frame_sums[..., 2:, 1:-1] - frame_sums[..., :-2, 1:-1]).flatten(1) / 4
    gradients_x = (frame_sums[..., 1:-1, 2:] - frame_sums[..., 1:-1, :-2]).flatten(1) / 4
    differences = pixels[..., 1:-1, 1:-1].diff(dim=1).abs().flatten(1)  # [cuboid, pixel]

    contrasts: Tensor | float = DEFAULT_CONTRAST
    if contrast_floor is not None:
        contrasts = (gradients_y.square() + gradients_x.square() + contrast_floor**2).sqrt()
    speeds = (differences / contrasts * gains[:, None]).clamp(max=MAX_SPEED)
    speed_weights = _compute_bin_weights(speeds * ((speed_bin_count - 1) / MAX_SPEED), speed_bin_count)

    orientations = torch.atan2(gradients_y, gradients_x).remainder(torch.pi) * (ORIENTATION_BIN_COUNT / torch.pi)
    orientation_weights = _compute_bin_weights(orientations, ORIENTATION_BIN_COUNT + 1)
    orientation_weights[:, 0] += orientation_weights[:, -1]  # 180 degrees is the same orientation as 0

    pixel_weights = differences / (differences + HALF_WEIGHT_DIFFERENCE) / differences.shape[1]
    return ((orientation_weights[:, :-1] * pixel_weights[:, None]) @ speed_weights.mT).flatten(1)


def _compute_bin_weights(coordinates: Tensor, bin_count: int) -> Tensor:
    """Return the linear interpolation weights [cuboid, bin, pixel] of fractional bin indices [cuboid, pixel]."""
    bin_indices = torch.arange(bin_count, device=coordinates.device)
    return (1 - (coordinates[:, None] - bin_indices[:, None]).abs()).relu()
