"""The convolutional autoencoder of section 2.2."""

from itertools import pairwise
from typing import cast

from torch import Tensor, nn

from vadbench.lightning_modules.components.tensor_ops import conv_relu_max_pool2d

ENCODER_CHANNELS = (32, 16, 8)
DOWNSAMPLING_FACTOR = 2 ** len(ENCODER_CHANNELS)


class EncoderStage(nn.Module):
    """A 3x3 convolution, a ReLU and 2x2 max pooling."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv = _create_conv(in_channels, out_channels)

    def forward(self, inputs: Tensor) -> Tensor:
        """Map [N, in_channels, H, W] to [N, out_channels, H / 2, W / 2]."""
        return conv_relu_max_pool2d(inputs, self.conv.weight, cast(Tensor, self.conv.bias))


class Autoencoder(nn.Module):
    """The autoencoder of one input stream. `encoder` maps [N, 1, H, W] to a code of shape [N, 8, H / 8, W / 8]."""

    def __init__(self) -> None:
        super().__init__()
        encoder_stages = [
            EncoderStage(in_channels, out_channels) for in_channels, out_channels in pairwise((1, *ENCODER_CHANNELS))
        ]
        decoder_stages = [
            nn.Sequential(_create_conv(in_channels, out_channels), nn.ReLU(), nn.Upsample(scale_factor=2))
            for in_channels, out_channels in pairwise((ENCODER_CHANNELS[-1], *reversed(ENCODER_CHANNELS)))
        ]
        self.encoder = nn.Sequential(*encoder_stages)
        self.decoder = nn.Sequential(*decoder_stages, _create_conv(ENCODER_CHANNELS[0], 1))

    def forward(self, blocks: Tensor) -> Tensor:
        """Reconstruct `blocks` [N, 1, H, W]."""
        return self.decoder(self.encoder(blocks))


def _create_conv(in_channels: int, out_channels: int) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, kernel_size=3, padding=1)
