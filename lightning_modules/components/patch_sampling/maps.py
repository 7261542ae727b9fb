"""Low-resolution maps of the frame, interpolated from values at scattered positions.

A position is (y, x) as fractions of the frame's height and width. Gaussian sigmas have the same order and units.
"""

from collections import deque

import torch
from torch import Tensor, nn

MAP_SIZE = 48  # cells per side
NORMALIZER_SIGMAS = (0.06, 0.1)
# Pseudo-observations of the global mean in every cell, so that a cell without observations gets the global mean.
NORMALIZER_PSEUDOCOUNT = 5


def splat_gaussians(values: Tensor, positions: Tensor, sigmas: tuple[float, float]) -> Tensor:
    """Accumulate `values` [patch] under Gaussians with a peak of 1 at `positions` [patch, 2].

    Returns:
        [2, MAP_SIZE, MAP_SIZE]: the weighted sum of the values, and the sum of the weights.
    """
    cell_centers = (torch.arange(MAP_SIZE, device=positions.device) + 0.5) / MAP_SIZE
    distances = (cell_centers - positions[..., None]) / positions.new_tensor(sigmas)[:, None]
    # The clamp prevents denormal numbers in the tails, which are very slow.
    weights_y, weights_x = distances.square_().mul_(-0.5).clamp_(min=-30).exp_().unbind(dim=1)
    return torch.stack([weights_y.T * values, weights_y.T]) @ weights_x


def compute_cell_indices(positions: Tensor, row_count: int, column_count: int) -> Tensor:
    """Return the row-major index of the grid cell that contains each of `positions` [patch, 2], [patch]."""
    return (positions[:, 0] * row_count).long() * column_count + (positions[:, 1] * column_count).long()


class SpatialNormalizer(nn.Module):
    """Divides gradients or errors by their mean magnitude near the same position, to compensate for perspective.

    It is the identity until the first `update`.
    """

    sums: Tensor  # the accumulated output of `splat_gaussians`

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("sums", torch.zeros(2, MAP_SIZE, MAP_SIZE))

    def reset(self) -> None:
        """Discard all observations."""
        self.sums.zero_()

    def update(self, values: Tensor, positions: Tensor) -> None:
        """Record the root mean square of every patch of `values` [patch, ...] at `positions` [patch, 2]."""
        magnitudes = values.flatten(1).square().mean(dim=1).sqrt()
        self.sums += splat_gaussians(magnitudes, positions, NORMALIZER_SIGMAS)

    def forward(self, gradients: Tensor, positions: Tensor) -> Tensor:
        """Normalize `gradients` [patch, time, height, width] by the mean magnitude at `positions` [patch, 2]."""
        return gradients * self.compute_gains(positions).view(-1, 1, 1, 1)

    def compute_gains(self, positions: Tensor) -> Tensor:
        """Return the reciprocal of the mean magnitude at `positions` [patch, 2], [patch]."""
        magnitude_sums, weight_sums = self.sums.flatten(1)
        global_mean = (magnitude_sums.sum() + 1e-6) / (weight_sums.sum() + 1e-6)
        cell_indices = compute_cell_indices(positions, MAP_SIZE, MAP_SIZE)
        local_weights = weight_sums[cell_indices] + NORMALIZER_PSEUDOCOUNT
        return local_weights / (magnitude_sums[cell_indices] + NORMALIZER_PSEUDOCOUNT * global_mean)


class ScoreMapSmoother:
    """Converts one video's patch scores to anomaly maps, by a Gaussian-weighted mean over space and time.

    Args:
        sigmas: The spatial standard deviations.
        temporal_radius: Number of frames on each side that contribute to a map. The maps are delayed by as many.
        pseudocount: Weight of a zero score that is added in every cell and frame, which attenuates isolated patches.
        device: The device of the scores.
    """

    def __init__(
        self, sigmas: tuple[float, float], temporal_radius: int, pseudocount: float, device: torch.device
    ) -> None:
        self._sigmas = sigmas
        self._temporal_radius = temporal_radius
        self._pseudocount = pseudocount
        offsets = torch.arange(-temporal_radius, temporal_radius + 1, device=device)
        temporal_sigma = max(0.75 * temporal_radius, 1)
        self._temporal_weights = (-0.5 * (offsets / temporal_sigma) ** 2).exp()
        self._zero_sums = torch.zeros(2, MAP_SIZE, MAP_SIZE, device=device)
        self._window = deque([self._zero_sums] * temporal_radius, maxlen=len(offsets))

    def push_scores(self, scores: Tensor, positions: Tensor) -> list[Tensor]:
        """Add one frame's `scores` [patch] at `positions` [patch, 2], and return the zero or one completed maps."""
        sums = splat_gaussians(scores, positions, self._sigmas)
        sums[1] += self._pseudocount
        return self._advance_window(sums)

    def flush_maps(self, unsampled_frame_count: int) -> list[Tensor]:
        """Return the remaining maps. The final `unsampled_frame_count` frames repeat the last pushed scores."""
        last_sums = self._window[-1] if self._window else self._zero_sums
        padding = [last_sums] * unsampled_frame_count + [self._zero_sums] * self._temporal_radius
        return [anomaly_map for sums in padding for anomaly_map in self._advance_window(sums)]

    def _advance_window(self, sums: Tensor) -> list[Tensor]:
        self._window.append(sums)
        if len(self._window) < len(self._temporal_weights):
            return []
        score_sums, weight_sums = torch.tensordot(self._temporal_weights, torch.stack(list(self._window)), dims=1)
        return [score_sums / weight_sums.clamp(min=1e-12)]
