"""scGAEGAT's network under the default objective: attention over the cell graph, and an autoencoder behind it."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from torch import nn

from scimpeller._encoders.network import Network, Trainer
from scimpeller._features.feature_map import View
from scimpeller._graphs.adjacency import degrees, from_table, side_by_side
from scimpeller._runtime.devices import by_rows, device_of, put

_HEAD_WIDTH = 8
_MOST_NEIGHBORS = 64  # only a user's own graph has more


class MoleculeAutoencoder(Network):
    r"""A cell's features $f_i$ and its message $\sum_j a_{ij} f_j$ -> `width` -> a quarter of it, beside a linear path.

    $a_{ij}$ is the mean over heads of $\mathrm{softmax}_j(W^k f_i \cdot W^k f_j)$, as in eq. 6 and 7. Without heads
    all neighbours weigh the same. A view's features and graph have not seen the fold that it predicts, so no message
    can carry that.
    """

    def __init__(self, n_features: int, width: int, n_heads: int, with_messages: bool) -> None:
        super().__init__()
        self.n_heads, self.with_messages = n_heads * with_messages, with_messages
        n_inputs, self.width, self.n_outputs = (1 + with_messages) * n_features, width, width // 4
        self.deep = nn.Sequential(nn.Linear(n_inputs, width), nn.ReLU(), nn.Linear(width, self.n_outputs))
        self.direct = nn.Linear(n_inputs, self.n_outputs)
        if self.n_heads:
            self.heads = nn.Linear(n_features, n_heads * _HEAD_WIDTH, bias=False)

    def forward(self, own: torch.Tensor, theirs: torch.Tensor, present: torch.Tensor) -> torch.Tensor:
        """`own` is cells x features, `theirs` cells x neighbours x features, and `present` cells x neighbours."""
        inputs = own
        if self.with_messages:
            message = (self.weights(own, theirs, present)[:, None] @ theirs)[:, 0]
            inputs = torch.cat([own, message], dim=1)
        return self.deep(inputs) + self.direct(inputs)

    def weights(self, own: torch.Tensor, theirs: torch.Tensor, present: torch.Tensor) -> torch.Tensor:
        """Cells x neighbours."""
        if not self.n_heads:
            return present / present.sum(1, keepdim=True)
        projection = self.heads.weight.view(self.n_heads, _HEAD_WIDTH, -1)
        queries = torch.einsum("ckw,kwf->ckf", self.heads(own).view(len(own), self.n_heads, -1), projection)
        scores = queries @ theirs.transpose(1, 2)
        return scores.masked_fill(~present[:, None], -torch.inf).softmax(2).mean(1)

    def embed(self, view: View) -> np.ndarray:
        return self._for_all_cells(self, view, _neighbor_table(view.gene_graph))

    def attention(self, view: View) -> sparse.csr_array:
        """The cell graph with each edge's weight; a row sums to one."""
        table = _neighbor_table(view.gene_graph)
        return from_table(table, self._for_all_cells(self.weights, view, table).clip(1e-12))

    def _for_all_cells(self, function: Callable[..., torch.Tensor], view: View, table: np.ndarray) -> np.ndarray:
        device, widest = device_of(self), max(self.width, table.shape[1] * view.features.shape[1])

        def on_rows(rows: slice) -> torch.Tensor:
            inputs = view.features[rows], view.features[table[rows]], table[rows] >= 0
            return function(*(put(array, device) for array in inputs))

        return by_rows(on_rows, len(table), widest, device)

    def trainer(self, views: list[View]) -> Trainer:
        features = put(np.concatenate([view.features for view in views]), device_of(self))
        table = put(_neighbor_table(side_by_side([view.gene_graph for view in views])), device_of(self))

        def embed(cells: torch.Tensor) -> torch.Tensor:
            neighbors = table[cells]
            return self(features[cells], nn.functional.embedding(neighbors.clamp_min(0), features), neighbors >= 0)

        return lambda rows, seed: lambda part: embed(rows[part])


def _neighbor_table(graph: sparse.csr_array) -> np.ndarray:
    """Cells x neighbours, with -1 for none. A cell without any has itself."""
    degree = degrees(graph)
    table = np.full((len(degree), np.clip(degree.max(), 1, _MOST_NEIGHBORS)), -1, dtype=np.int32)
    present = np.arange(table.shape[1]) < degree[:, None]
    table[present] = graph.indices[(graph.indptr[:-1, None] + np.arange(table.shape[1]))[present]]
    table[degree == 0, 0] = np.flatnonzero(degree == 0)
    return table
