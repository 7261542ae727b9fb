"""Extraction of spatio-temporal patches from a video, and their temporal gradients."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor

from vadbench.errors import InvalidValueError
from vadbench.lightning_modules.components.patch_sampling.selectors import PointSelector, apply_gaussian_blur
from vadbench.lightning_modules.components.tensor_ops import to_gray

DEFAULT_CONTRAST = 8  # gray levels per pixel; the divisor when contrast normalization is disabled


class Patches(NamedTuple):
    """A batch of square patches, each from several consecutive frames.

    Attributes:
        pixels: float32 [patch, time, height, width], in gray levels.
        positions: [patch, 2]. The (y, x) of the centers, as fractions of the frame's height and width.
    """

    pixels: Tensor
    positions: Tensor

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """Return the patches of all `batches`, in order."""
        return cls(
            pixels=torch.cat([patches.pixels for patches in batches]),
            positions=torch.cat([patches.positions for patches in batches]),
        )

    @property
    def size(self) -> int:
        """The number of patches."""
        return len(self.positions)

    def select_subset(self, indices: Tensor | slice) -> "Patches":
        """Return the patches at `indices`."""
        return Patches(pixels=self.pixels[indices], positions=self.positions[indices])

    def to(self, device: torch.device) -> "Patches":
        """Return the patches on `device`."""
        return Patches(pixels=self.pixels.to(device), positions=self.positions.to(device))

    def compute_temporal_gradients(self, contrast_floor: float | None) -> Tensor:
        """Return the frame differences divided by `compute_contrast`, [patch, time - 1, height, width].

        With a `contrast_floor`, this ratio of temporal to spatial gradient approximates a speed in pixels per frame.
        """
        return self.pixels.diff(dim=1) / self.compute_contrast(contrast_floor)

    def compute_contrast(self, contrast_floor: float | None) -> Tensor | float:
        """Return the root mean square spatial gradient of the middle frame, [patch, 1, 1, 1].

        Args:
            contrast_floor: Added in quadrature, in gray levels per pixel. With None, the result is `DEFAULT_CONTRAST`.
        """
        if contrast_floor is None:
            return DEFAULT_CONTRAST
        middle_frame = self.pixels[:, self.pixels.shape[1] // 2, None]
        energy_y = middle_frame.diff(dim=2).square().mean(dim=(2, 3), keepdim=True)
        energy_x = middle_frame.diff(dim=3).square().mean(dim=(2, 3), keepdim=True)
        return (energy_y + energy_x + contrast_floor**2).sqrt()


class PatchSampler:
    """Extracts the patches of one video.

    Args:
        selector: Selects the patch centers.
        max_height: Taller frames are downscaled to this height, in pixels.
        blur_sigma: Standard deviation of a Gaussian blur after downscaling, in pixels. 0 disables it.
        patch_frame_count: Number of consecutive frames in a patch.
        patch_size: Side length of a patch, in pixels after downscaling.
    """

    def __init__(
        self, selector: PointSelector, *, max_height: int, blur_sigma: float, patch_frame_count: int, patch_size: int
    ) -> None:
        self.selector = selector
        self.max_height = max_height
        self.blur_sigma = blur_sigma
        self.patch_frame_count = patch_frame_count
        self.patch_size = patch_size
        self.received_frame_count = 0
        self._recent_frames: deque[NDArray[np.float32]] = deque(maxlen=patch_frame_count)

    def push_frames(self, frames: Tensor, frame_stride: int = 1) -> list[Patches]:
        """Return the patches of every clip of `patch_frame_count` frames that ends in `frames`.

        Args:
            frames: The next frames of the video, uint8 [time, height, width, channels].
            frame_stride: Only clips that start at a multiple of this frame index are sampled.
        """
        patches_by_frame = []
        for source_frame in to_gray(frames).cpu().numpy():
            frame = self._downscale_frame(source_frame)
            self.selector.observe_frame(frame)
            image = frame.astype(np.float32)
            self._recent_frames.append(apply_gaussian_blur(image, self.blur_sigma) if self.blur_sigma > 0 else image)
            self.received_frame_count += 1
            clip_start = self.received_frame_count - self.patch_frame_count
            if clip_start >= 0 and clip_start % frame_stride == 0:
                patches_by_frame.append(self._extract_patches(np.stack(self._recent_frames)))
        return patches_by_frame

    def _downscale_frame(self, frame: NDArray[np.uint8]) -> NDArray[np.uint8]:
        height, width = frame.shape
        if height <= self.max_height:
            return frame
        target_width = max(round(width * self.max_height / height), 1)
        return np.asarray(cv2.resize(frame, (target_width, self.max_height), interpolation=cv2.INTER_AREA), np.uint8)

    def _extract_patches(self, clip: NDArray[np.float32]) -> Patches:
        """Crop `clip` [time, height, width]. A patch that would cross the frame's border is shifted inside."""
        _, height, width = clip.shape
        if min(height, width) < self.patch_size:
            raise InvalidValueError(
                f"frames of {width}x{height} pixels are smaller than the patch size of {self.patch_size} pixels"
            )
        frame_size = np.array([height, width])
        centers = self.selector.select_points(clip)
        tops, lefts = (centers - self.patch_size // 2).clip(0, frame_size - self.patch_size).T
        windows = sliding_window_view(clip, (self.patch_size, self.patch_size), axis=(1, 2))
        pixels = np.ascontiguousarray(windows.transpose(1, 2, 0, 3, 4)[tops, lefts])
        positions = ((centers + 0.5) / frame_size).astype(np.float32)
        return Patches(pixels=torch.from_numpy(pixels), positions=torch.from_numpy(positions))
