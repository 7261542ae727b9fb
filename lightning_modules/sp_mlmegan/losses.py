"""The training losses of SP-MLMEGAN (section 1.5). Images are float32 [N, 1, H, W], and every loss is a scalar."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from vadbench.lightning_modules.components.losses import compute_gradient_loss, compute_l2_loss
from vadbench.lightning_modules.sp_mlmegan.memory import compute_entropy
from vadbench.lightning_modules.sp_mlmegan.preprocessing import PatchGrid, convert_grid_to_image

type Discriminator = Callable[[Tensor], Tensor]  # maps images to float32 patch scores


def compute_prediction_loss(predicted_frame: PatchGrid, target_frame: PatchGrid, patch_size: int) -> Tensor:
    """Return the sum of the intensity loss and the gradient loss."""
    predicted = convert_grid_to_image(predicted_frame, patch_size)
    target = convert_grid_to_image(target_frame, patch_size)
    return compute_l2_loss(predicted, target) + compute_gradient_loss(predicted, target)


def compute_generator_terms(
    predicted: Tensor, target: Tensor, addressing_weights: Sequence[Tensor], discriminator: Discriminator
) -> dict[str, Tensor]:
    """Return the unweighted terms of the second stage's generator loss, by name."""
    return {
        "intensity": compute_l2_loss(predicted, target),
        "gradient": compute_gradient_loss(predicted, target),
        "entropy": sum(map(compute_entropy, addressing_weights), start=target.new_zeros(())),
        "adversarial": _compute_lsgan_loss(discriminator(predicted), label=1),
    }


def sum_generator_terms(
    terms: dict[str, Tensor], intensity_weight: float, entropy_weight: float, adversarial_weight: float
) -> Tensor:
    """Return the weighted sum of the result of `compute_generator_terms`. The gradient loss has weight 1."""
    weights = {
        "intensity": intensity_weight,
        "gradient": 1,
        "entropy": entropy_weight,
        "adversarial": adversarial_weight,
    }
    return torch.stack([weights[name] * term for name, term in terms.items()]).sum()


def compute_discriminator_loss(predicted: Tensor, target: Tensor, discriminator: Discriminator) -> Tensor:
    """Return the discriminator's loss, which has no gradient for the generator."""
    real_loss = _compute_lsgan_loss(discriminator(target), label=1)
    return real_loss + _compute_lsgan_loss(discriminator(predicted.detach()), label=0)


def _compute_lsgan_loss(patch_scores: Tensor, label: int) -> Tensor:
    """Return the least-squares loss of `patch_scores` against 1 (real) or 0 (predicted)."""
    return (patch_scores - label).square().mean() / 2
