"""The scaling of all errors to a common unit: their standard deviation on training cubes."""

import torch
from torch import Tensor, nn

BAND_COUNT = 32  # horizontal bands of the frame
ROW_SIGMA = 0.075  # of the Gaussian that pools neighboring rows, as a fraction of the frame height
PSEUDOCOUNT = 5  # cubes of mean error added to every band, so that an empty band gets the factor 1
MIN_DIVISOR = 1e-8


class ErrorScaler(nn.Module):
    """Divides errors by statistics of the training cubes. Before `fit` it is the identity.

    Args:
        error_count: Number of errors of a cube. The first is that of the first stage; the others need the second.
    """

    std: Tensor  # [error]
    row_factors: Tensor  # [BAND_COUNT, error], the mean error near a band divided by the overall mean error

    def __init__(self, error_count: int = 2) -> None:
        super().__init__()
        self.register_buffer("std", torch.ones(error_count))
        self.register_buffer("row_factors", torch.ones(BAND_COUNT, error_count))

    def fit(self, errors: Tensor, center_y: Tensor) -> None:
        """Estimate the statistics from `errors` [N, error] and the boxes' vertical centers [N] in 0..1."""
        self.std.copy_(errors.std(dim=0).clamp(min=MIN_DIVISOR))
        band_centers = (torch.arange(BAND_COUNT, device=errors.device) + 0.5) / BAND_COUNT
        weights = (-(((band_centers[:, None] - center_y) / ROW_SIGMA) ** 2) / 2).exp()
        relative_errors = errors / errors.mean(dim=0).clamp(min=MIN_DIVISOR)
        weighted_sums = weights @ relative_errors + PSEUDOCOUNT
        self.row_factors.copy_(weighted_sums / (weights.sum(dim=1, keepdim=True) + PSEUDOCOUNT))

    def exclude_second_stage(self) -> None:
        """Scale the second stage's errors to 0 until the next `fit`."""
        self.std[1:] = torch.inf

    @property
    def includes_second_stage(self) -> bool:
        """False after `exclude_second_stage`."""
        return bool(self.std[1].isfinite())

    def forward(self, errors: Tensor, center_y: Tensor | None = None) -> Tensor:
        """Scale `errors` [N, error]. With `center_y` [N] in 0..1, also divide every error by the factor of its band."""
        scaled_errors = errors / self.std
        if center_y is None:
            return scaled_errors
        band_indices = (center_y * BAND_COUNT).long().clamp(max=BAND_COUNT - 1)
        return scaled_errors / self.row_factors[band_indices.to(errors.device)]
