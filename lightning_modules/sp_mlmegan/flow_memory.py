"""The reconstruction of optical flow from a memory, whose error HF2-VAD (Liu et al., 2021) adds to the score."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from vadbench.lightning_modules.components.cubes import FLOW_COUNT
from vadbench.lightning_modules.sp_mlmegan.preprocessing import convert_images_to_grid

MIN_TOTAL_WEIGHT = 1e-6  # an unused slot stores zero flow


class FlowMemory(nn.Module):
    """Stores a flow patch for every slot of a memory module: the weighted mean of the patches that address the slot.

    A reconstruction is a convex combination of these patches, so it cannot be faster than the training objects.
    Flow is [N, 2 * FLOW_COUNT, H, W], and addressing weights are [N, H / patch_size, W / patch_size, slot_count].

    Args:
        slot_count: Number of items in the memory module.
        patch_size: Side, in cube pixels, of the square that one query stands for.
    """

    flow_patches: Tensor  # [slot_count, 2 * FLOW_COUNT * patch_size²]

    def __init__(self, slot_count: int, patch_size: int) -> None:
        super().__init__()
        self.patch_size = patch_size
        self.register_buffer("flow_patches", torch.zeros(slot_count, 2 * FLOW_COUNT * patch_size**2))

    def fit(self, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Estimate the patches from pairs of addressing weights and flow."""
        weighted_sums = torch.zeros_like(self.flow_patches)
        total_weights = weighted_sums.new_zeros(len(weighted_sums), 1)
        for addressing_weights, flow in batches:
            weights_by_slot = addressing_weights.flatten(0, 2).T
            weighted_sums += weights_by_slot @ self._split_into_patches(flow).flatten(0, 2)
            total_weights += weights_by_slot.sum(dim=1, keepdim=True)
        self.flow_patches.copy_(weighted_sums / total_weights.clamp(min=MIN_TOTAL_WEIGHT))

    def forward(self, addressing_weights: Tensor, flow: Tensor) -> Tensor:
        """Return the mean squared reconstruction error of every cube's flow, [N]."""
        residuals = addressing_weights @ self.flow_patches - self._split_into_patches(flow)
        return residuals.square_().flatten(1).mean(dim=1)

    def _split_into_patches(self, flow: Tensor) -> Tensor:
        return convert_images_to_grid(flow, self.patch_size).flatten(3)
