"""Dot-product graph attention (eq. 6 and 7)."""

import torch
from torch import nn

from scimpeller._encoders.gaegat.geometric import MessagePassing, softmax


class DotAttention(MessagePassing):
    r"""$h_i' = \frac{1}{K} \sum_k \sum_j a_{ij}^k W^k h_j$ for $a_{ij}^k = \mathrm{softmax}_j(W^k h_i \cdot W^k h_j)$.

    Shapes: `features` is cells x inputs, `edges` is 2 x edges as (neighbour j, cell i), the output cells x outputs.
    """

    def __init__(self, n_inputs: int, n_outputs: int, n_heads: int) -> None:
        super().__init__(aggr="sum", node_dim=0)
        self.n_heads = n_heads
        self.project = nn.Linear(n_inputs, n_heads * n_outputs, bias=False)

    def forward(self, features: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
        return self.propagate(edges, heads=self._heads(features))

    def message(self, heads_i: torch.Tensor, heads_j: torch.Tensor, index: torch.Tensor, size_i: int) -> torch.Tensor:
        weights = softmax((heads_i * heads_j).sum(2), index, num_nodes=size_i) / self.n_heads
        return (weights[..., None] * heads_j).sum(1)

    def attention(self, features: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
        """Each edge's weight, averaged over the heads."""
        heads = self._heads(features)
        return softmax((heads[edges[1]] * heads[edges[0]]).sum(2), edges[1], num_nodes=len(features)).mean(1)

    def _heads(self, features: torch.Tensor) -> torch.Tensor:
        return self.project(features).view(len(features), self.n_heads, -1)
