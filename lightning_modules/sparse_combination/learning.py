"""Sparse combination learning (equations 1 to 8): a set of small bases, one of which reconstructs each sample."""

import warnings
from typing import NamedTuple

import numpy as np
import torch
from scipy.cluster.vq import kmeans2
from torch import Tensor

MAX_ITERATION_COUNT = 20
MAX_KMEANS_SAMPLE_COUNT = 2000
# A basis of k vectors reconstructs any k samples exactly, so a combination needs a multiple of k inliers.
MIN_INLIERS_PER_VECTOR = 2


class LearnedCombinations(NamedTuple):
    """The result of `learn_combinations`.

    Attributes:
        bases: [combination, dimension, vector], with orthonormal columns.
        usage_counts: [combination]. The number of training samples assigned to each basis (τ in section 3.3).
    """

    bases: Tensor
    usage_counts: Tensor


def compute_reconstruction_errors(features: Tensor, bases: Tensor) -> Tensor:
    """Return |Hx|² of equation 10, which equals |x|² - |Sᵀx|² for an orthonormal basis S.

    Args:
        features: [..., sample, dimension].
        bases: [..., dimension, vector], with orthonormal columns.

    Returns:
        [..., sample].
    """
    return (features.square().sum(dim=-1) - (features @ bases).square().sum(dim=-1)).clamp(min=0)


def compute_principal_basis(features: Tensor, vector_count: int) -> Tensor:
    """Return the orthonormal basis [dimension, vector] that minimizes equation 4 for `features` [sample, dimension]."""
    return torch.linalg.eigh(features.T @ features).eigenvectors[:, -vector_count:]


def learn_combinations(
    features: Tensor,
    vector_count: int,
    error_bound: float,
    max_combinations: int,
    rng: np.random.Generator,
    error_offsets: Tensor | None = None,
) -> LearnedCombinations:
    """Learn combinations greedily, each from the samples that no earlier one reconstructs (equation 3).

    Learning stops at the first combination with too few inliers. If no combination has enough, the result is the
    principal basis of all samples.

    Args:
        features: [sample, dimension], on the CPU.
        vector_count: Number of basis vectors in a combination.
        error_bound: λ, the squared reconstruction error below which a sample is an inlier.
        max_combinations: Maximum number of combinations.
        rng: Selects the samples for the k-means initialization.
        error_offsets: [sample]. Added to every reconstruction error: the squared norm of the components that a
            projection removed from `features`. Defaults to 0.
    """
    min_inlier_count = MIN_INLIERS_PER_VECTOR * vector_count
    bases: list[Tensor] = []
    usage_counts: list[int] = []
    remaining_features = features
    remaining_offsets = features.new_zeros(len(features)) if error_offsets is None else error_offsets
    while len(bases) < max_combinations and len(remaining_features) >= min_inlier_count:
        basis = _fit_combination(remaining_features, remaining_offsets, vector_count, error_bound, rng)
        errors = compute_reconstruction_errors(remaining_features, basis) + remaining_offsets
        is_inlier = errors < error_bound  # equation 8
        inlier_count = int(is_inlier.sum())
        if inlier_count < min_inlier_count:
            break
        bases.append(basis)
        usage_counts.append(inlier_count)
        remaining_features = remaining_features[~is_inlier]
        remaining_offsets = remaining_offsets[~is_inlier]
    if not bases:
        bases.append(compute_principal_basis(features, vector_count))
        usage_counts.append(len(features))
    return LearnedCombinations(bases=torch.stack(bases), usage_counts=torch.tensor(usage_counts))


def _fit_combination(
    features: Tensor, error_offsets: Tensor, vector_count: int, error_bound: float, rng: np.random.Generator
) -> Tensor:
    """Alternate between selecting the inliers (equation 8) and fitting the basis to them (equation 4)."""
    basis = _initialize_basis(features, vector_count, rng)
    previous_inlier_mask = None
    for iteration in range(MAX_ITERATION_COUNT):
        errors = compute_reconstruction_errors(features, basis) + error_offsets
        # A basis without inliers could not be updated, so the half of the samples with the lowest errors is also
        # included, then a quarter, and so on.
        min_inlier_count = max(len(features) // 2 ** (iteration + 1), MIN_INLIERS_PER_VECTOR * vector_count)
        inlier_mask = (errors < error_bound) | (errors <= errors.kthvalue(min_inlier_count).values)
        if previous_inlier_mask is not None and torch.equal(inlier_mask, previous_inlier_mask):
            break
        basis = compute_principal_basis(features[inlier_mask], vector_count)
        previous_inlier_mask = inlier_mask
    return basis


def _initialize_basis(features: Tensor, vector_count: int, rng: np.random.Generator) -> Tensor:
    """Return an orthonormal basis of the k-means centers of a random subset of `features`."""
    subset = features.numpy()[rng.permutation(len(features))[:MAX_KMEANS_SAMPLE_COUNT]]
    # SciPy warns about an empty cluster. It retains its previous center, which is adequate for an initialization.
    with warnings.catch_warnings(action="ignore"):
        centers, _ = kmeans2(subset, subset[:vector_count].copy(), iter=5, minit="matrix")
    return torch.linalg.qr(torch.from_numpy(centers).T).Q
