"""The causal graph network (CGN) of sections 2.1 to 2.3."""

from abc import ABC, abstractmethod
from typing import Literal, Self

import torch
from torch import Tensor, nn

Aggregation = Literal["sum", "weighted-mean"]

# Adam changes a logit by about the learning rate per step. The gain lets the edge weights diverge in a short run.
EDGE_LOGIT_GAIN = 10
MASKED_LOGIT = -1e4  # finite, so that the softmax of a node without parents is not NaN


class CausalGraph(nn.Module, ABC):
    """One CGN layer. Each node encodes its input into a message, and adds a function of its parents' messages to it.

    Args:
        parent_mask: Boolean [child, parent], true where the graph has an edge.
        node_size: Length of each node's input and output vector.
        message_size: Length of the vector that a parent sends to its children.
    """

    parent_mask: Tensor

    def __init__(self, parent_mask: Tensor, node_size: int, message_size: int) -> None:
        super().__init__()
        self.register_buffer("parent_mask", parent_mask)
        self._create_parameters(len(parent_mask), node_size, message_size)

    def _create_parameters(self, node_count: int, node_size: int, message_size: int) -> None:
        self.encoders = nn.Parameter(torch.randn(node_count, node_size, message_size) / node_size**0.5)
        self.biases = nn.Parameter(torch.zeros(node_count, 1, message_size))

    @classmethod
    def create_feature_graph(cls, feature_count: int, timestep_count: int, message_size: int) -> Self:
        """Section 2.2: a node is the time series of one feature. Its parents are all other features."""
        return cls(~torch.eye(feature_count, dtype=torch.bool), timestep_count, message_size)

    @classmethod
    def create_time_graph(cls, feature_count: int, timestep_count: int, message_size: int) -> Self:
        """Section 2.3: a node is the feature vector of one timestep. Its parents are all earlier timesteps."""
        return cls(torch.ones(timestep_count, timestep_count, dtype=torch.bool).tril(-1), feature_count, message_size)

    @property
    @abstractmethod
    def edge_weights(self) -> Tensor:
        """The causal influence factors of section 2.2, [child, parent]: non-negative, and 0 without an edge."""

    def encode_messages(self, nodes: Tensor) -> Tensor:
        """Map `nodes`, [node, batch, node_size], to their messages, [node, batch, message_size]."""
        return torch.baddbmm(self.biases, nodes, self.encoders).tanh()


class SumGraph(CausalGraph):
    """Equation 18: h_i = U_i + the sum of f_ij(V_j) over the parents j of node i.

    U_i is the input of node i. The paper does not define f_ij. Here it is a two-layer perceptron whose hidden layer is
    the message of parent j, and whose output matrix belongs to the edge alone. The matrices start at 0.
    """

    def _create_parameters(self, node_count: int, node_size: int, message_size: int) -> None:
        super()._create_parameters(node_count, node_size, message_size)
        # 3-D, because `Method` converts every 4-D parameter to the memory format of a convolution.
        self.edge_matrices = nn.Parameter(torch.zeros(node_count, message_size, node_count * node_size))
        # Adam changes every element by about the learning rate. Without this scale, a larger graph overfits sooner.
        self.matrix_scale = (node_count * message_size) ** -0.5

    @property
    def edge_weights(self) -> Tensor:
        """The Frobenius norm of each edge's matrix, [child, parent]."""
        return torch.linalg.vector_norm(self._compute_effective_matrices(), dim=(1, 3)).T

    def forward(self, nodes: Tensor) -> Tensor:
        """Map `nodes`, [node, batch, node_size], to outputs of the same shape."""
        parent_sums = torch.einsum("pbm,pmcn->cbn", self.encode_messages(nodes), self._compute_effective_matrices())
        return nodes + parent_sums  # equation 18

    def _compute_effective_matrices(self) -> Tensor:
        """Return the scaled matrices as [parent, message_size, child, node_size], with 0 where there is no edge."""
        edge_scales = self.matrix_scale * self.parent_mask.T[:, None, :, None]
        return self.edge_matrices.unflatten(2, (len(self.parent_mask), -1)) * edge_scales


class WeightedMeanGraph(CausalGraph):
    """Replaces the sum of equation 18 with a learned weighted mean of the messages, and one decoder for each child."""

    def _create_parameters(self, node_count: int, node_size: int, message_size: int) -> None:
        # The optimizer state of a checkpoint refers to the parameters by their index in this order.
        self.edge_logits = nn.Parameter(torch.zeros(node_count, node_count))
        super()._create_parameters(node_count, node_size, message_size)
        self.decoders = nn.Parameter(torch.randn(node_count, message_size, node_size) / message_size**0.5)

    @property
    def edge_weights(self) -> Tensor:
        """The weights of the mean, [child, parent]. A row sums to 1, or to 0 without parents."""
        no_edge_mask = ~self.parent_mask
        logits = (EDGE_LOGIT_GAIN * self.edge_logits).masked_fill(no_edge_mask, MASKED_LOGIT)
        return logits.softmax(dim=1).masked_fill(no_edge_mask, 0)

    def forward(self, nodes: Tensor) -> Tensor:
        """Map `nodes`, [node, batch, node_size], to outputs of the same shape."""
        messages = self.encode_messages(nodes)
        aggregated_messages = torch.tensordot(self.edge_weights.to(messages.dtype), messages, dims=1)
        return torch.baddbmm(nodes, aggregated_messages, self.decoders)


GRAPH_CLASSES: dict[Aggregation, type[CausalGraph]] = {"sum": SumGraph, "weighted-mean": WeightedMeanGraph}
