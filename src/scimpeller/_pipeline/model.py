"""What fitting leaves: frozen, plain arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from scimpeller._counts import link
from scimpeller._models.encoder import Encoder, View, Weights, load_weights
from scimpeller._pipeline.views import Lens
from scimpeller._runtime.workers import in_rows


@dataclass(frozen=True)
class Embedder:
    """A trained network, and the affine map from its output to the vetted directions."""

    weights: Weights
    mean: np.ndarray
    matrix: np.ndarray
    noise: np.ndarray  # each direction's sampling variance in a cell of typical depth

    def embed(self, encoder: Encoder, view: View, device: Any) -> np.ndarray:
        network = encoder.network(view.features.shape[1], view.spatial_graph is not None)
        load_weights(network, self.weights)
        hidden = network.to(device).embed(view)
        return in_rows(lambda rows: (hidden[rows] - self.mean) @ self.matrix, len(hidden))


@dataclass(frozen=True)
class Genes:
    """What is known of each gene. Genes come first in every array."""

    coefficients: np.ndarray  # genes x directions
    bend: np.ndarray
    knot: np.ndarray
    weights: np.ndarray  # genes x terms of the refinement
    signal: np.ndarray
    coefficient_variance: np.ndarray  # genes x directions

    def rates(self, embedding: np.ndarray, genes: np.ndarray) -> np.ndarray:
        """Cells x genes: the gene head's rates, up to an intercept."""
        return link.rates(embedding @ self.coefficients[genes].T, self.bend[genes], self.knot[genes])

    def moved(self, source: np.ndarray, target: np.ndarray, n_genes: int) -> "Genes":
        """`n_genes` genes, of which `target` are this model's `source`, and the others flat."""
        arrays = {name: np.zeros((n_genes, *array.shape[1:]), array.dtype) for name, array in vars(self).items()}
        for name, array in arrays.items():
            array[target] = getattr(self, name)[source]
        return Genes(**arrays)


@dataclass(frozen=True)
class Fit:
    lens: Lens
    embedder: Embedder
    genes: Genes
    profile: np.ndarray  # each gene's share of the depth in training
