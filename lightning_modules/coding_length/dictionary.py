"""Sparse coding by batch orthogonal matching pursuit (OMP), over a dictionary that is learned online."""

import torch
from torch import Tensor, nn
from torch.nn import functional

# An atom within this squared distance of the span of the selected atoms is treated as linearly dependent.
DEPENDENCE_TOLERANCE = 1e-4


def solve_batch_omp(correlations: Tensor, gram: Tensor, nonzero_count: int) -> Tensor:
    """Compute sparse codes by orthogonal matching pursuit.

    Every iteration selects the atom that is most correlated with the residual, orthonormalizes it against the
    selected atoms, and removes that direction from the residual. Only inner products with the atoms are stored.

    Args:
        correlations: [sample, atom]. The inner products of the samples with the unit-norm atoms.
        gram: [atom, atom]. The inner products of the atoms.
        nonzero_count: Maximum number of nonzero coefficients in a code.

    Returns:
        The codes, [sample, atom].
    """
    residual_correlations = correlations[:, None].clone()  # [sample, 1, atom]
    # Row i holds the inner products of the i-th orthonormal direction with all atoms.
    direction_correlations = correlations.new_zeros(len(correlations), nonzero_count, len(gram))
    selected_indices = []
    direction_coefficients = []
    for iteration in range(nonzero_count):
        atom_index = residual_correlations.abs().max(dim=2, keepdim=True).indices  # [sample, 1, 1]
        previous_rows = direction_correlations[:, :iteration]
        projections = previous_rows.gather(2, atom_index.expand(-1, iteration, 1)).mT
        row = gram[atom_index[:, 0]].baddbmm_(projections, previous_rows, alpha=-1)
        # A dependent atom gets an infinite norm, which makes its row and its coefficient 0.
        inverse_norm = functional.threshold(row.gather(2, atom_index), DEPENDENCE_TOLERANCE, torch.inf).rsqrt_()
        direction_correlations[:, iteration, None] = row.mul_(inverse_norm)
        coefficient = residual_correlations.gather(2, atom_index).mul_(inverse_norm)
        residual_correlations.addcmul_(row, coefficient, value=-1)
        selected_indices.append(atom_index)
        direction_coefficients.append(coefficient)

    support = torch.cat(selected_indices, dim=2)  # [sample, 1, nonzero]
    cholesky_factor = direction_correlations.gather(2, support.expand(-1, nonzero_count, -1))
    cholesky_factor.diagonal(dim1=1, dim2=2).clamp_(min=DEPENDENCE_TOLERANCE)  # avoids 0 / 0 for a dependent atom
    coefficients = torch.linalg.solve_triangular(cholesky_factor, torch.cat(direction_coefficients, dim=1), upper=True)
    return torch.zeros_like(correlations).scatter_add_(1, support[:, 0], coefficients[..., 0])


class Dictionary(nn.Module):
    """Online dictionary learning after Mairal et al. (2009), with two running sums as sufficient statistics.

    The atoms are random at first, and are replaced by the first nonzero samples.

    Args:
        atom_count: Number of atoms.
        feature_count: Dimension of a sample.
    """

    atoms: Tensor  # [atom, feature], with unit norm
    code_covariance: Tensor  # [atom, atom]: the decaying sum of codesᵀ @ codes
    cross_covariance: Tensor  # [atom, feature]: the decaying sum of codesᵀ @ samples
    initialized_atom_count: Tensor  # the number of atoms that have been replaced by samples

    def __init__(self, atom_count: int, feature_count: int) -> None:
        super().__init__()
        self.register_buffer("atoms", functional.normalize(torch.randn(atom_count, feature_count)))
        self.register_buffer("code_covariance", torch.zeros(atom_count, atom_count))
        self.register_buffer("cross_covariance", torch.zeros(atom_count, feature_count))
        self.register_buffer("initialized_atom_count", torch.tensor(0))

    def forward(self, samples: Tensor, nonzero_count: int) -> Tensor:
        """Return the codes [sample, atom] of `samples` [sample, feature], with at most `nonzero_count` nonzeros."""
        return solve_batch_omp(samples @ self.atoms.T, self.atoms @ self.atoms.T, nonzero_count)

    def update_atoms(self, samples: Tensor, codes: Tensor, decay: float) -> None:
        """Learn from one batch.

        Args:
            samples: [sample, feature].
            codes: [sample, atom]. The codes of `samples` under the current atoms.
            decay: The factor by which the statistics of earlier batches are multiplied.
        """
        if int(self.initialized_atom_count) < len(self.atoms):
            self._initialize_atoms(samples)
            return
        # The offset keeps the rows of unused atoms from decaying to denormal numbers, which are very slow.
        self.code_covariance.addmm_(codes.T, codes, beta=decay).add_(1e-20)
        self.cross_covariance.addmm_(codes.T, samples, beta=decay).add_(1e-20)
        code_covariance, cross_covariance = self._get_statistics()
        negative_gradient = cross_covariance.addmm(code_covariance, self.atoms, alpha=-1)
        # The absolute row sums bound the Hessian, so a simultaneous step of all atoms cannot overshoot.
        curvature_bound = code_covariance.abs().sum(dim=1, keepdim=True).add_(1e-6)
        self.atoms.addcdiv_(negative_gradient, curvature_bound)
        self.atoms.div_(self.atoms.norm(dim=1, keepdim=True).clamp_(min=1e-12))

    def _get_statistics(self) -> tuple[Tensor, Tensor]:
        """Return the code covariance and the cross-covariance to which the atoms are fitted."""
        return self.code_covariance, self.cross_covariance

    def _initialize_atoms(self, samples: Tensor) -> None:
        """Replace the next random atoms by the nonzero `samples`."""
        start = int(self.initialized_atom_count)
        new_atoms = functional.normalize(samples[samples.any(dim=1)][: len(self.atoms) - start])
        self.atoms[start : start + len(new_atoms)] = new_atoms
        self.initialized_atom_count += len(new_atoms)


class IdentityPriorDictionary(Dictionary):
    """A square dictionary that starts as the identity matrix, and is regularized towards it.

    Without the prior, rarely used atoms move towards frequent samples, and no atom remains for a rare feature.

    Args:
        atom_count: Number of atoms, and dimension of a sample.
        prior_weight: Weight of the squared distance from the identity, relative to the decaying sum of squared errors.
    """

    def __init__(self, atom_count: int, prior_weight: float) -> None:
        super().__init__(atom_count, feature_count=atom_count)
        self.prior_weight = prior_weight
        self.atoms.copy_(torch.eye(atom_count))
        self.initialized_atom_count.fill_(atom_count)

    def _get_statistics(self) -> tuple[Tensor, Tensor]:
        prior = self.prior_weight * torch.eye(len(self.atoms), device=self.atoms.device)
        return self.code_covariance + prior, self.cross_covariance + prior
