"""The memory module of section 1.3: cosine addressing, hard shrinkage and the entropy of the addressing weights."""

import torch
from torch import Tensor, nn
from torch.nn import functional

EPSILON = 1e-12


class MemoryModule(nn.Module):
    """Reconstructs every feature vector as a sparse weighted mean of learned memory items.

    Args:
        slot_count: Number of memory items.
        channel_count: Length of an item and of a feature vector.
        temperature: Divisor of the cosine similarities before the softmax.
        is_normalized: Whether a query is centered over its channels, and the output is scaled to an initial variance
            of 1 per item and channel. Otherwise the output starts far smaller than the features that it is added to,
            and all queries, being activations with a positive mean, address the same few items.
    """

    def __init__(self, slot_count: int, channel_count: int, temperature: float, is_normalized: bool = False) -> None:
        super().__init__()
        self.items = nn.Parameter(torch.randn(slot_count, channel_count) / channel_count**0.5)
        self.temperature = temperature
        self.is_normalized = is_normalized

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the reconstruction of `features` [N, C, H, W], and its addressing weights [N, H, W, slot_count]."""
        with torch.autocast(features.device.type, enabled=False):
            queries = features.permute(0, 2, 3, 1).float()
            items: Tensor = self.items
            if self.is_normalized:
                queries = queries - queries.mean(dim=-1, keepdim=True)
                items = items * items.shape[1] ** 0.5
            weights = self.compute_addressing_weights(queries)
            return (weights @ items).permute(0, 3, 1, 2).to(features.dtype), weights

    def compute_addressing_weights(self, queries: Tensor) -> Tensor:
        """Map `queries` [..., C] to sparse weights [..., slot_count] that sum to 1."""
        logits = functional.normalize(queries, dim=-1) @ (functional.normalize(self.items) / self.temperature).T
        # The paper's hard shrinkage, max(w - λ, 0) * w / (|w - λ| + ε), keeps the weights above λ. A softmax of
        # cosines can stay below any λ > 1 / slot_count everywhere, which would make the output zero.
        shrinkage_threshold = 1 / len(self.items)
        weights = functional.threshold(logits.softmax(dim=-1), shrinkage_threshold, 0.0)
        return weights / weights.sum(dim=-1, keepdim=True).clamp(min=EPSILON)


def compute_entropy(weights: Tensor) -> Tensor:
    """Return the mean entropy in nats of addressing weights [..., slot_count], the sparsity loss of section 1.5.2."""
    return -(weights * (weights + EPSILON).log()).sum(dim=-1).mean()
