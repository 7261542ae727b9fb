"""The U-Net that predicts a frame from the preceding ones, in `future-frame-prediction` and `mnad`."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from vadbench.lightning_modules.components.clip_inputs import pad_images

DIFFERENCE_GAIN = 8.0  # brings frame differences to about the scale of the frames


class PredictionUNet(nn.Module):
    """A U-Net with two 3x3 convolutions in each level, max pooling and transposed convolutions. Frames are in -1..1.

    Args:
        context_length: The number of input frames.
        channels: The channels of a frame.
        widths: The channels of the levels. Every level after the first halves the grid.
        patch_size: The side of the squares whose pixels become channels before the first layer.
        use_residual: Take the last frame and the frame differences as the input, and add the output to the last frame.
            Otherwise the input is the frames, and the output is the tanh of the last layer.
        use_batch_norm: Normalize before each ReLU.
        decoder_input_width: The channels of the features that `decode` takes.
        has_linear_bottleneck: End the coarsest level at its last convolution, so that its features can be negative.
    """

    def __init__(
        self,
        context_length: int,
        channels: int,
        widths: Sequence[int],
        patch_size: int,
        *,
        use_residual: bool,
        use_batch_norm: bool,
        decoder_input_width: int,
        has_linear_bottleneck: bool = False,
    ) -> None:
        super().__init__()
        self.patch_size = patch_size
        self.use_residual = use_residual
        self.use_batch_norm = use_batch_norm
        input_widths = [context_length * channels * patch_size**2, *widths[:-1]]
        levels = [self._create_level(*level_widths) for level_widths in zip(input_widths, widths, strict=True)]
        while has_linear_bottleneck and not isinstance(levels[-1][-1], nn.Conv2d):
            del levels[-1][-1]
        self.encoder_levels = nn.ModuleList(levels)
        self.upsampling_layers = nn.ModuleList(
            nn.ConvTranspose2d(input_width, width, 2, stride=2)
            for input_width, width in pairwise([decoder_input_width, *reversed(widths[:-1])])
        )
        self.decoder_levels = nn.ModuleList(self._create_level(2 * width, width) for width in reversed(widths[:-1]))
        self.output_layer = nn.Conv2d(widths[0], channels * patch_size**2, 3, padding=1)

    def _create_level(self, input_width: int, width: int) -> nn.Sequential:
        layers: list[nn.Module] = []
        for layer_input_width in (input_width, width):
            layers.append(nn.Conv2d(layer_input_width, width, 3, padding=1, bias=not self.use_batch_norm))
            if self.use_batch_norm:
                layers.append(nn.BatchNorm2d(width))
            layers.append(nn.ReLU(inplace=True))
        return nn.Sequential(*layers)

    def encode(self, context: Tensor) -> list[Tensor]:
        """Map `context` [B, context_length, C, H, W] to the features of every level, the finest first."""
        if self.use_residual:
            context = torch.cat([context.diff(dim=1).mul_(DIFFERENCE_GAIN), context[:, -1:]], dim=1)
        height, width = (math.ceil(side / self.patch_size) * self.patch_size for side in context.shape[3:])
        patches = functional.pixel_unshuffle(pad_images(context.flatten(1, 2), height, width), self.patch_size)
        features = [self.encoder_levels[0](patches.contiguous(memory_format=torch.channels_last))]
        for level in self.encoder_levels[1:]:
            features.append(level(functional.max_pool2d(features[-1], 2, ceil_mode=True)))
        return features

    def decode(self, features: Tensor, skips: Sequence[Tensor], last_frames: Tensor) -> Tensor:
        """Return the predicted frames [B, C, H, W].

        Args:
            features: [B, decoder_input_width, h, w], on the coarsest grid.
            skips: The result of `encode` without its last element.
            last_frames: [B, C, H, W], the last input frames.
        """
        for upsample, level, skip in zip(self.upsampling_layers, self.decoder_levels, reversed(skips), strict=True):
            features = level(torch.cat([upsample(features)[..., : skip.shape[2], : skip.shape[3]], skip], dim=1))
        height, width = last_frames.shape[2:]
        output = functional.pixel_shuffle(self.output_layer(features), self.patch_size)[..., :height, :width].float()
        return last_frames + output / DIFFERENCE_GAIN if self.use_residual else output.tanh()

    def forward(self, context: Tensor) -> Tensor:
        """Map `context` [B, context_length, C, H, W] to the next frames [B, C, H, W]."""
        *skips, features = self.encode(context)
        return self.decode(features, skips, context[:, -1])
