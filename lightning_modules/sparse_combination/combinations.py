"""The learned combinations of every region of the frame, and their usage weights (equations 9 and 10)."""

from itertools import product
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from vadbench.errors import InvalidValueError
from vadbench.lightning_modules.components.patch_sampling.maps import compute_cell_indices
from vadbench.lightning_modules.execution import has_float64
from vadbench.lightning_modules.sparse_combination.learning import (
    compute_principal_basis,
    compute_reconstruction_errors,
    learn_combinations,
)

type Weighting = Literal["none", "fixed", "self-updating"]
type Residual = Literal["whole", "projected"]

MIN_REGION_SAMPLES_PER_VECTOR = 10  # a region with fewer samples is extended by the nearest ones
ERROR_BATCH_SIZE = 64  # bounds the memory of the bases, which are gathered for every sample


class Combinations(nn.Module):
    """A PCA projection, followed by a set of sparse combinations for every region of the frame.

    Args:
        feature_count: Dimension of the input features.
        component_count: Dimension after the projection.
        vector_count: Number of basis vectors in a combination.
        max_combinations: Maximum number of combinations per region.
        region_grid: The number of rows and columns of regions.
        residual: `whole` measures errors in the input space. `projected` omits the components that the PCA discards.
    """

    projection: Tensor  # [feature, component]
    bases: Tensor  # [region, combination, component, vector]
    usage_counts: Tensor  # [region, combination]: the number of training inliers; 0 marks an unused slot

    def __init__(
        self,
        feature_count: int,
        component_count: int,
        vector_count: int,
        max_combinations: int,
        region_grid: tuple[int, int] = (1, 1),
        residual: Residual = "projected",
    ) -> None:
        super().__init__()
        if not vector_count < component_count <= feature_count:
            raise InvalidValueError(
                f"components must be > vectors ({vector_count}) and <= the feature dimension ({feature_count}), "
                f"got {component_count}"
            )
        self.region_grid = region_grid
        self.residual = residual
        region_count = region_grid[0] * region_grid[1]
        self.register_buffer("projection", torch.eye(feature_count, component_count))
        self.register_buffer("bases", torch.zeros(region_count, max_combinations, component_count, vector_count))
        self.register_buffer("usage_counts", torch.ones(region_count, max_combinations, dtype=torch.long))

    def fit(self, features: Tensor, positions: Tensor, error_bound: float, seed: int) -> dict[str, float]:
        """Learn the projection and the combinations from normal samples.

        Args:
            features: [sample, feature].
            positions: [sample, 2]. (y, x) as fractions of the frame size.
            error_bound: λ, the squared reconstruction error below which a sample is an inlier.
            seed: Seed of the k-means initialization.

        Returns:
            The metrics `combinations`, the mean number per region, and `fitted`, the fraction of inliers.
        """
        _, max_combinations, component_count, vector_count = self.bases.shape
        rng = np.random.default_rng(seed)
        features = features.cpu().double()
        positions = positions.cpu()
        self.projection.copy_(compute_principal_basis(features, component_count).float())
        features, error_offsets = self._project_features(features)
        region_indices = compute_cell_indices(positions, *self.region_grid)

        self.usage_counts.zero_()
        row_count, column_count = self.region_grid
        for region_index, (row, column) in enumerate(product(range(row_count), range(column_count))):
            region_center = (torch.tensor([row, column]) + 0.5) / torch.tensor(self.region_grid)
            sample_mask = region_indices == region_index
            distances = (positions - region_center).norm(dim=1).masked_fill(sample_mask, 0)
            sample_mask[distances.argsort()[: MIN_REGION_SAMPLES_PER_VECTOR * vector_count]] = True
            learned = learn_combinations(
                features[sample_mask], vector_count, error_bound, max_combinations, rng, error_offsets[sample_mask]
            )
            combination_count = len(learned.bases)
            self.bases[region_index, :combination_count] = learned.bases.float()
            self.usage_counts[region_index, :combination_count] = learned.usage_counts

        is_inlier = self._compute_errors(features, error_offsets, region_indices).amin(dim=1) < error_bound
        return {
            "combinations": float((self.usage_counts > 0).sum()) / len(self.usage_counts),
            "fitted": float(is_inlier.float().mean()),
        }

    def forward(self, features: Tensor, positions: Tensor) -> Tensor:
        """Return the reconstruction errors E of equation 10 under the combinations of every sample's region.

        Args:
            features: [sample, feature].
            positions: [sample, 2]. (y, x) as fractions of the frame size.

        Returns:
            [sample, combination], infinite for unused slots.
        """
        if not self.bases[0, 0].any():
            raise InvalidValueError(
                "the combinations are not fitted: train the method with Trainer.fit(method, datamodule=data)"
            )
        features, error_offsets = self._project_features(features)
        return self._compute_errors(features, error_offsets, compute_cell_indices(positions, *self.region_grid))

    def _project_features(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the projected `features` [sample, component], and the error of the projection itself, [sample]."""
        projected = features @ self.projection.to(features)
        if self.residual == "projected":
            return projected, features.new_zeros(len(features))
        return projected, (features.square().sum(dim=1) - projected.square().sum(dim=1)).clamp(min=0)

    def _compute_errors(self, features: Tensor, error_offsets: Tensor, region_indices: Tensor) -> Tensor:
        """Compute the errors of projected `features` in float64, because each is a small difference of large sums.

        For a device without float64, they are computed on the CPU and returned to the device in float32.
        """
        device = self.bases.device
        compute_device = device if has_float64(device) else torch.device("cpu")
        features = features.to(compute_device).double()
        region_indices = region_indices.to(compute_device)
        bases = self.bases.to(compute_device)
        if len(bases) == 1:
            errors = compute_reconstruction_errors(features, bases[0].double()).T
        else:
            batches = zip(features.split(ERROR_BATCH_SIZE), region_indices.split(ERROR_BATCH_SIZE), strict=True)
            errors = torch.cat(
                [
                    compute_reconstruction_errors(batch_features[:, None, None], bases[batch_regions].double())[..., 0]
                    for batch_features, batch_regions in batches
                ]
            )
        errors = errors + error_offsets.to(compute_device)[:, None]
        errors = errors.masked_fill(self.usage_counts.to(compute_device)[region_indices] == 0, torch.inf)
        return errors if has_float64(device) else errors.float().to(device)


def apply_usage_weights(errors: Tensor, usage_counts: Tensor) -> Tensor:
    """Return the weighted errors e = (1 - w) E of equation 10, [sample, combination].

    Args:
        errors: E, [sample, combination].
        usage_counts: τ, [combination]. The weights w are these counts divided by their sum (equation 9).
    """
    weights = usage_counts.to(errors.dtype) / usage_counts.sum()
    # The paper gives a single combination the weight 1, which would make every error 0.
    return errors * (1 - weights.masked_fill(weights == 1, 0))


def update_usage_counts(online_counts: Tensor, combination_indices: Tensor, max_total_count: int) -> Tensor:
    """Return `online_counts` [combination] incremented at `combination_indices` [sample] (equation 9).

    Unlike in the paper, the counts are rescaled to sum to at most `max_total_count`. Otherwise the weight of the most
    used combination tends to 1, and the scores of a long video tend to 0.
    """
    online_counts = online_counts + torch.bincount(combination_indices, minlength=len(online_counts))
    return online_counts * (max_total_count / online_counts.sum()).clamp(max=1)
