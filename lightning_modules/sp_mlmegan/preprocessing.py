"""The conversion of cubes to network inputs: patch grids with normalized contrast.

Without contrast normalization, a high-contrast pedestrian has a larger prediction error than a low-contrast cyclist.
"""

import torch
from torch import Tensor
from torch.nn import functional

from vadbench.lightning_modules.components.tensor_ops import gaussian_blur, pixel_unshuffle

TARGET_CUBE_STD = 0.3
TARGET_LOCAL_RMS = 0.4
HIGH_PASS_SIGMA = 1.5  # in cube pixels
LOCAL_RMS_SIGMA = 2.0  # in cube pixels

type PatchGrid = Tensor  # float32 [N, rows, columns, T, patch_size²]: T images as grids of square patches


def convert_images_to_grid(images: Tensor, patch_size: int) -> PatchGrid:
    """Convert [N, T, H, W] of any dtype to a patch grid."""
    patches = pixel_unshuffle(images, patch_size)
    return patches.permute(0, 2, 3, 1).unflatten(3, (images.shape[1], patch_size**2)).float()


def convert_grid_to_image(grid: PatchGrid, patch_size: int) -> Tensor:
    """Convert the first time step of `grid` to an image [N, 1, H, W]."""
    return functional.pixel_shuffle(grid[..., 0, :].permute(0, 3, 1, 2), patch_size)


def normalize_frames(
    frames: Tensor, patch_size: int, contrast_floor: float | None, local_contrast_floor: float | None
) -> PatchGrid:
    """Convert uint8 cube frames [N, T, H, W] to a patch grid. If both floors are None, its values are in -1..1.

    Args:
        frames: The cubes' frames. The last one is the prediction target.
        patch_size: Side of a patch in pixels.
        contrast_floor: If set, every cube gets mean 0 and `TARGET_CUBE_STD`. The floor is on the scale -1..1.
        local_contrast_floor: If set, `normalize_local_contrast` is applied instead, with this floor in gray levels.
    """
    if local_contrast_floor is not None:
        return convert_images_to_grid(normalize_local_contrast(frames, local_contrast_floor), patch_size)
    grid = convert_images_to_grid(frames, patch_size).div_(127.5).sub_(1)
    if contrast_floor is not None:
        # The target frame is excluded, because it must not influence its own prediction.
        mean, gain = _compute_mean_and_gain(frames[:, :-1], contrast_floor)
        grid.sub_(mean.view(-1, 1, 1, 1, 1)).mul_(gain.view(-1, 1, 1, 1, 1))
    return grid


def _compute_mean_and_gain(frames: Tensor, contrast_floor: float) -> tuple[Tensor, Tensor]:
    """Return every cube's mean on the scale -1..1 and the gain that gives it `TARGET_CUBE_STD`, both [N]."""
    values = frames.flatten(1).float().div_(127.5).sub_(1)
    mean = values.mean(dim=1)
    variance = values.sub_(mean[:, None]).square_().mean(dim=1)
    return mean, (variance + contrast_floor**2).rsqrt() * TARGET_CUBE_STD


def normalize_local_contrast(images: Tensor, contrast_floor: float) -> Tensor:
    """High-pass filter square images [..., S, S] and divide by the local RMS, with a floor in gray levels."""
    high_pass = images.to(torch.float32, copy=True)
    high_pass -= gaussian_blur(high_pass, HIGH_PASS_SIGMA)
    inverse_rms = gaussian_blur(high_pass.square(), LOCAL_RMS_SIGMA).add_(contrast_floor**2).rsqrt_()
    return high_pass.mul_(inverse_rms).mul_(TARGET_LOCAL_RMS)
