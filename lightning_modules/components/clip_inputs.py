"""Selecting a network's input from the clips of the standard clip loader."""

import torch
from torch import Tensor
from torch.nn import functional

from vadbench.errors import InvalidValueError

MOTION_STRIDE = 4  # pixels between the samples of the motion map
MOTION_FLOOR = 1e-5  # added to each squared difference, so that a static clip has a uniform distribution


def select_frames(clips: Tensor, frame_count: int, channel_count: int) -> Tensor:
    """Return the last `frame_count` frames of `clips` [B, T, C, H, W], with `channel_count` channels.

    Raises:
        InvalidValueError: The clips have fewer than `frame_count` frames.
    """
    if clips.shape[1] < frame_count:
        raise InvalidValueError(f"data.clip_length must be >= {frame_count} for these settings, got {clips.shape[1]}")
    frames = clips[:, -frame_count:]
    if frames.shape[2] > channel_count:
        return frames.mean(dim=2, keepdim=True)
    return frames.expand(-1, -1, channel_count, -1, -1)


def sample_motion_crops(clips: Tensor, crop_size: int | None, crops_per_clip: int) -> Tensor:
    """Return random crops whose centers are sampled in proportion to the squared difference of the first two frames.

    Args:
        clips: [B, T, C, H, W] in 0..1.
        crop_size: The side of a crop in pixels, which is limited to the frame's sides. None returns `clips`.
        crops_per_clip: The number of crops of each clip.

    Returns:
        [B * crops_per_clip, T, C, crop height, crop width].
    """
    if crop_size is None:
        return clips
    height, width = clips.shape[3:]
    crop_height = min(crop_size, height)
    crop_width = min(crop_size, width)
    motion = clips[:, :2, :, ::MOTION_STRIDE, ::MOTION_STRIDE].diff(dim=1).square().mean(dim=(1, 2))
    cell_indices = torch.multinomial(motion.flatten(1) + MOTION_FLOOR, crops_per_clip, replacement=True)
    tops = (cell_indices // motion.shape[2] * MOTION_STRIDE - crop_height // 2).clamp(0, height - crop_height)
    lefts = (cell_indices % motion.shape[2] * MOTION_STRIDE - crop_width // 2).clamp(0, width - crop_width)
    crops = [
        clip[..., top : top + crop_height, left : left + crop_width]
        for clip, clip_tops, clip_lefts in zip(clips, tops.tolist(), lefts.tolist(), strict=True)
        for top, left in zip(clip_tops, clip_lefts, strict=True)
    ]
    return torch.stack(crops)


def pad_images(images: Tensor, target_height: int, target_width: int) -> Tensor:
    """Extend `images` [N, C, H, W] to the target size by repeating their last row and column."""
    height, width = images.shape[2:]
    if (height, width) == (target_height, target_width):
        return images
    return functional.pad(images, (0, target_width - width, 0, target_height - height), "replicate")
