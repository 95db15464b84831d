"""Stage 5: the graph autoencoder (eq. 5, 8 and 9)."""

import numpy as np
import torch
from scipy import sparse
from torch import nn

from scimpeller._encoders.adam import Adam
from scimpeller._encoders.gaegat.attention import DotAttention
from scimpeller._encoders.gaegat.clustering import GRAPH_DIMENSIONS
from scimpeller._encoders.gaegat.geometric import GAE, GCNConv, repeatable
from scimpeller._runtime.devices import BatchSize, device_of, fetch, put

GRAPH_WIDTHS = (32, GRAPH_DIMENSIONS)  # the paper's
_LEARNING_RATE = 0.01
_ATTENDING = 8192  # cells whose attention is found at a time


class GraphEncoder(nn.Module):
    """Two attention layers, or with no heads two plain graph convolutions."""

    def __init__(self, n_inputs: int, n_heads: int) -> None:
        super().__init__()
        self.first, self.second = (
            DotAttention(before, after, n_heads)
            if n_heads
            else GCNConv(before, after, bias=False, add_self_loops=False)
            for before, after in zip((n_inputs, *GRAPH_WIDTHS), GRAPH_WIDTHS)
        )

    def forward(self, features: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
        # No ReLU at the end: inner products of non-negative vectors cannot give an edge a probability below one half.
        return self.second(self.first(features, edges).relu(), edges)

    @torch.no_grad()
    def attention(self, features: np.ndarray, graph: sparse.csr_array) -> sparse.csr_array:
        """`graph` with the first layer's weight on each edge; a row sums to one."""
        degree, device = np.diff(graph.indptr), device_of(self)
        weights = np.repeat(1 / np.maximum(degree, 1), degree).astype(np.float32)

        def fill(rows: slice) -> None:
            entries = slice(graph.indptr[rows.start], graph.indptr[rows.stop])
            ends = np.stack([graph.indices[entries], np.repeat(np.arange(rows.start, rows.stop), degree[rows])])
            cells, edges = np.unique(ends.ravel(), return_inverse=True)
            found = self.first.attention(put(features[cells], device), put(edges.reshape(2, -1), device))
            weights[entries] = fetch(found.clamp_min(1e-12))

        if isinstance(self.first, DotAttention):
            with repeatable(device):
                BatchSize(_ATTENDING).each(fill, len(features))
        return sparse.csr_array((weights, graph.indices, graph.indptr), shape=graph.shape)


def edge_index(graph: sparse.csr_array, device: torch.device) -> torch.Tensor:
    """2 x edges as (neighbour, cell), in the order of the graph's entries."""
    cells = np.repeat(np.arange(graph.shape[0]), np.diff(graph.indptr))
    return put(np.stack([graph.indices, cells]), device)


class GraphAutoencoder:
    """Kept from round to round, so that later rounds need few steps."""

    def __init__(self, n_inputs: int, n_heads: int, device: torch.device) -> None:
        self.encoder = GraphEncoder(n_inputs, n_heads)
        self.model = GAE(self.encoder).to(device)  # GAE draws the weights anew, which must be from the CPU's generator
        self.optimiser = Adam(self.encoder.parameters())

    def loss(self, embedding: torch.Tensor, edges: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
        """Eq. 9's cross-entropy, sampled, with edges and other pairs given equal weight in all.

        As printed it is a mean over all pairs. Under 1% of those are edges, so "no edges" would nearly minimise it.
        """
        size = min(edges.shape[1], 4 * len(embedding))
        chosen, pairs = rng.integers(edges.shape[1], size=size), rng.integers(len(embedding), size=(2, size))
        return self.model.recon_loss(embedding, edges[:, put(chosen, edges.device)], put(pairs, edges.device))

    def fit(
        self, features: torch.Tensor, graph: sparse.csr_array, n_steps: int, rng: np.random.Generator
    ) -> np.ndarray:
        """The embedding after `n_steps` more steps."""
        edges = edge_index(graph + sparse.eye_array(graph.shape[0], format="csr"), features.device)
        with repeatable(features.device):
            for _ in range(n_steps):
                self.optimiser.gradient.zero_()
                self.loss(self.encoder(features, edges), edges, rng).backward()
                self.optimiser.step(_LEARNING_RATE)
            with torch.no_grad():
                return fetch(self.encoder(features, edges))
