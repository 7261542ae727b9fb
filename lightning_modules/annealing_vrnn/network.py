"""The variational RNN: encoder, learned prior, posterior, ConvLSTM recurrence and decoder."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Normal
from torch.nn import functional

from vadbench.lightning_modules.annealing_vrnn.conv_lstm import ConvLSTM, LSTMState
from vadbench.lightning_modules.components.tensor_ops import (
    crop_top_left,
    depth_to_space,
    divide_and_convolve,
    slice_batch,
)

# Pixels stay in gray levels 0..255, because bfloat16 represents these and their differences exactly.
INTENSITY_SCALE = 128.0
DIFFERENCE_SCALE = 32.0
FRAME_SCALE = 64.0  # of a network that is not residual; about the standard deviation of a frame
VARIANCE_FLOOR = 1.0  # of the reconstruction, in squared gray levels
INITIAL_LOG_VARIANCE = 4.0  # of a frame difference
INITIAL_FRAME_LOG_VARIANCE = 8.0  # of a frame
POSITION_FREQUENCIES = (1.5, 3.0, 6.0, 12.0)  # in radians per frame height or width
HEAD_INITIALIZATION_GAIN = 0.1  # an untrained network predicts almost no change


class RecurrenceStep(NamedTuple):
    """What the evidence lower bound needs from one time step. All tensors are on the latent grid."""

    posterior: Normal
    latent_features: Tensor  # of the latent sampled from `posterior`
    hidden_features: Tensor  # of the hidden state before the step


class VRNN(nn.Module):
    """The layers of the variational RNN. Frames are patch grids [N, patch_pixel_count, H, W] in gray levels.

    Args:
        patch_pixel_count: Number of pixels in a patch.
        widths: Channels of the encoder levels. Every level after the first halves the grid.
        depth: Number of convolutions in a level.
        hidden_channels: Channels of the ConvLSTM.
        latent_channels: Channels of the latent grid.
        is_residual: If True, the network models frame differences, and `predict_difference` has its own decoder with
            skip connections. If False, it is the paper's: the only input is the frame, and `predict_frame` uses the
            decoder of `compute_likelihood`.
    """

    def __init__(
        self,
        patch_pixel_count: int,
        widths: Sequence[int],
        depth: int,
        hidden_channels: int,
        latent_channels: int,
        is_residual: bool,
    ) -> None:
        super().__init__()
        self.is_residual = is_residual
        self.hidden_channels = hidden_channels
        self.latent_channels = latent_channels
        self.latent_stride = 2 ** (len(widths) - 1)  # the side of a latent cell, in patches
        self.stem = nn.Conv2d(2 * patch_pixel_count if is_residual else patch_pixel_count, widths[0], 3, padding=1)
        if is_residual:
            self.position_embedding = nn.Linear(2 * len(POSITION_FREQUENCIES), 2 * widths[0], bias=False)
        self.encoder = nn.ModuleList(_create_level(fine, coarse, depth, stride=2) for fine, coarse in pairwise(widths))
        # The frame's terms in the posterior and in the LSTM gates.
        self.frame_projection = nn.Conv2d(widths[-1], 2 * latent_channels + 4 * hidden_channels, 3, padding=1)
        self.hidden_features = _create_conv_relu(hidden_channels, hidden_channels, kernel_size=1)
        self.latent_features = _create_conv_relu(latent_channels, 2 * latent_channels, kernel_size=1)
        # The paper's fully connected heads are applied to every cell of the latent grid.
        self.prior_head = nn.Conv2d(hidden_channels, 2 * latent_channels, 1)
        self.posterior_head = nn.Conv2d(hidden_channels, 2 * latent_channels, 1, bias=False)
        self.recurrence = ConvLSTM(2 * latent_channels, hidden_channels)
        self.decoder_stem = _create_level(2 * latent_channels + hidden_channels, widths[-1], depth)
        self.reconstruction_head = nn.Conv2d(widths[-1], 2 * patch_pixel_count * self.latent_stride**2, 1)
        self.reconstruction_head.weight.data.mul_(HEAD_INITIALIZATION_GAIN)
        if is_residual:
            self.decoder_projections = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(widths))
            self.decoder = nn.ModuleList(_create_level(width, width, depth) for width in widths[:-1])
            self.prediction_head = nn.Conv2d(widths[0], patch_pixel_count, 3, padding=1)
            self.prediction_head.weight.data.mul_(HEAD_INITIALIZATION_GAIN)

    def encode_frames(self, frames: Tensor, differences: Tensor, crop_boxes: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Extract the features of every frame independently.

        Args:
            frames: [N, patch_pixel_count, H, W].
            differences: Every frame minus its predecessor, in the same shape.
            crop_boxes: [N or 1, 4], the top, left, bottom and right of the crops as fractions of the whole frame.

        Returns:
            The frame projections on the latent grid, and the skip connections from fine to coarse.
        """
        if self.is_residual:
            scales = crop_boxes.new_tensor([INTENSITY_SCALE, DIFFERENCE_SCALE]).repeat_interleave(frames.shape[1])
            inputs = torch.cat([frames - INTENSITY_SCALE, differences], dim=1)
            features = divide_and_convolve(inputs, scales, self.stem)
            features = features.add_(self._embed_positions(crop_boxes, *frames.shape[2:])).relu_()
        else:
            features = self.stem((frames - INTENSITY_SCALE) / FRAME_SCALE).relu_()
        skips = []
        for level in self.encoder:
            skips.append(features)
            features = level(features)
        return self.frame_projection(features), skips

    def _embed_positions(self, crop_boxes: Tensor, height: int, width: int) -> Tensor:
        """Return a learned bias per row and column of the scene, because normal motion depends on the position."""
        frequencies = crop_boxes.new_tensor(POSITION_FREQUENCIES)
        biases = []
        for axis, size in enumerate((height, width)):
            cell_centers = (torch.arange(size, device=crop_boxes.device) + 0.5) / size
            positions = crop_boxes[:, axis, None].lerp(crop_boxes[:, axis + 2, None], cell_centers)
            angles = positions[..., None] * frequencies
            embeddings = self.position_embedding(torch.cat([angles.sin(), angles.cos()], dim=2))
            biases.append(embeddings.chunk(2, dim=2)[axis])
        row_bias, column_bias = biases
        return (row_bias[:, :, None] + column_bias[:, None]).permute(0, 3, 1, 2)

    def run_recurrence(self, frame_projections: Sequence[Tensor]) -> tuple[list[RecurrenceStep], Tensor]:
        """Run the recurrence from a zero state. The latent is sampled in training, and is the mean otherwise.

        Args:
            frame_projections: For every time step of the window, a batch of projections from `encode_frames`.

        Returns:
            The time steps, and the features of the final hidden state.
        """
        zeros = torch.zeros_like(frame_projections[0][:, : self.hidden_channels])
        state = LSTMState(hidden=zeros, cell=zeros.float())
        steps = []
        for projection in frame_projections:
            hidden_features = self.hidden_features(state.hidden)
            posterior_term, gate_term = projection.split([2 * self.latent_channels, 4 * self.hidden_channels], dim=1)
            posterior = _create_normal(self.posterior_head(hidden_features).add_(posterior_term))  # equation 11
            latent_features = self.latent_features(_sample_normal(posterior) if self.training else posterior.mean)
            state = self.recurrence(gate_term, latent_features, state)  # equation 15
            steps.append(RecurrenceStep(posterior, latent_features, hidden_features))
        return steps, self.hidden_features(state.hidden)

    def compute_prior(self, hidden_features: Tensor) -> Normal:
        """Return the prior over the latent grid (equation 10)."""
        return _create_normal(self.prior_head(hidden_features))

    def compute_likelihood(self, latent_features: Tensor, hidden_features: Tensor, height: int, width: int) -> Normal:
        """Return the distribution of a step's own frame, [N, patch_pixel_count, H, W] (equation 13).

        A residual network returns that of the frame's difference from its predecessor. There is no skip connection,
        so all information about the frame must pass through the latent.
        """
        features = self.decoder_stem(torch.cat([latent_features, hidden_features], dim=1))
        parameters = depth_to_space(self.reconstruction_head(features), self.latent_stride)
        mean, log_variance = crop_top_left(parameters, height, width).float().chunk(2, dim=1)
        if self.is_residual:
            mean = mean * DIFFERENCE_SCALE
            log_variance = log_variance + INITIAL_LOG_VARIANCE
        else:
            mean = mean * FRAME_SCALE + INTENSITY_SCALE
            log_variance = log_variance + INITIAL_FRAME_LOG_VARIANCE
        return Normal(mean, (log_variance.exp() + VARIANCE_FLOOR).sqrt(), validate_args=False)

    def predict_frame(self, hidden_features: Tensor, height: int, width: int) -> Tensor:
        """Decode the next frame from the final hidden state and its prior's mean, float32 [N, patch_pixel_count, H, W].

        The latent comes from the prior, because the posterior of that time step would need the frame to predict.
        """
        latent_features = self.latent_features(self.compute_prior(hidden_features).mean)
        return self.compute_likelihood(latent_features, hidden_features, height, width).mean

    def predict_difference(self, latent_features: Tensor, hidden_features: Tensor, skips: Sequence[Tensor]) -> Tensor:
        """Return the next frame minus the window's last frame, float32 [N, patch_pixel_count, H, W].

        Args:
            latent_features: Of the last time step of N windows.
            hidden_features: Of the final hidden state of N windows.
            skips: From `encode_frames`. The last N frames are used, which are the last frames of the windows.
        """
        features = self.decoder_stem(torch.cat([latent_features, hidden_features], dim=1))
        for skip, projection, level in reversed(list(zip(skips, self.decoder_projections, self.decoder, strict=True))):
            upsampled = functional.interpolate(projection(features), scale_factor=2)
            last_frame_skip = slice_batch(skip, start=-len(upsampled))
            features = level(crop_top_left(upsampled, *skip.shape[2:]).add_(last_frame_skip))
        return self.prediction_head(features).float().mul_(DIFFERENCE_SCALE)


def _create_conv_relu(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding=kernel_size // 2)
    return nn.Sequential(convolution, nn.ReLU(inplace=True))


def _create_level(in_channels: int, out_channels: int, depth: int, stride: int = 1) -> nn.Sequential:
    first_layer = _create_conv_relu(in_channels, out_channels, stride=stride)
    return nn.Sequential(first_layer, *(_create_conv_relu(out_channels, out_channels) for _ in range(depth - 1)))


def _create_normal(parameters: Tensor) -> Normal:
    """Read the first half of the channels as the mean and the second half as the log variance."""
    mean, log_variance = parameters.float().chunk(2, dim=1)
    # Validation would synchronize with the GPU, and raise its own error before a non-finite loss is reported.
    return Normal(mean, (log_variance / 2).exp(), validate_args=False)


def _sample_normal(distribution: Normal) -> Tensor:
    """Sample like `Normal.rsample`, with noise in the memory layout of the mean, which can be channels-last."""
    return distribution.mean + torch.randn_like(distribution.mean) * distribution.stddev
