"""The U-Net of both stages and the PatchGAN discriminator (section 1.3)."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn

from vadbench.lightning_modules.components.tensor_ops import upsample_and_add
from vadbench.lightning_modules.sp_mlmegan.memory import MemoryModule

LEAKY_RELU_SLOPE = 0.1
HEAD_INITIALIZATION_GAIN = 0.1  # an untrained network predicts almost no change


class UNet(nn.Module):
    """A U-Net with additive skip connections, which can pass through memory modules.

    Args:
        in_channels: Channels of the input.
        out_channels: Channels of the output.
        widths: Channels of the levels. Every level after the first halves the grid.
        depth: Number of convolutions in a level.
        memories: Memory modules by one-based level. The decoder gets their reconstruction of that level's features.
        has_first_skip: Whether level 1 has a skip connection.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        widths: Sequence[int],
        depth: int,
        memories: Mapping[int, MemoryModule] | None = None,
        has_first_skip: bool = True,
    ) -> None:
        super().__init__()
        self.has_first_skip = has_first_skip
        self.encoder = nn.ModuleList([_create_level(in_channels, widths[0], depth)])
        self.encoder.extend(_create_level(fine, coarse, depth, stride=2) for fine, coarse in pairwise(widths))
        self.memories = nn.ModuleDict({str(level): memory for level, memory in (memories or {}).items()})
        self.decoder_projections = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.decoder = nn.ModuleList(_create_level(width, width, depth) for width in widths[:-1])
        self.head = nn.Conv2d(widths[0], out_channels, 1)
        self.head.weight.data.mul_(HEAD_INITIALIZATION_GAIN)

    def forward(self, features: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Map [N, in_channels, H, W] to float32 [N, out_channels, H, W] and every memory's addressing weights."""
        skips = []
        addressing_weights = []
        for level, encoder_level in enumerate(self.encoder, start=1):
            features = encoder_level(features)
            skip = features
            if str(level) in self.memories:
                skip, weights = self.memories[str(level)](features)
                addressing_weights.append(weights)
            skips.append(skip)
        if not self.has_first_skip:
            skips[0] = torch.zeros_like(skips[0])
        features = skips.pop()
        decoder_inputs = list(zip(skips, self.decoder_projections, self.decoder, strict=True))
        for skip, projection, decoder_level in reversed(decoder_inputs):
            features = decoder_level(upsample_and_add(skip, features, cast(nn.Conv2d, projection)))
        return self.head(features).float(), addressing_weights


def create_patch_discriminator(widths: Sequence[int]) -> nn.Sequential:
    """Create a PatchGAN, which maps images [N, 1, H, W] to a score per overlapping patch: 1 for real, 0 for predicted.

    Args:
        widths: Channels of the levels, each of which halves the grid.
    """
    levels = (_create_level(fine, coarse, depth=1, stride=2) for fine, coarse in pairwise([1, *widths]))
    return nn.Sequential(*levels, nn.Conv2d(widths[-1], 1, 3, padding=1))


def _create_level(in_channels: int, out_channels: int, depth: int, stride: int = 1) -> nn.Sequential:
    convolutions = [nn.Conv2d(in_channels, out_channels, 3, stride, padding=1)]
    convolutions += [nn.Conv2d(out_channels, out_channels, 3, padding=1) for _ in range(depth - 1)]
    level = nn.Sequential()
    for convolution in convolutions:
        nn.init.kaiming_normal_(convolution.weight)
        level.extend([convolution, nn.LeakyReLU(LEAKY_RELU_SLOPE, inplace=True)])
    return level
