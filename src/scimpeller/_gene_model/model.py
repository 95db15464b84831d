"""What is known of each gene."""

from dataclasses import dataclass, replace

import numpy as np

from scimpeller._gene_model.link import bent_rates
from scimpeller._runtime.workers import in_rows


@dataclass(frozen=True)
class GeneModel:
    coefficients: np.ndarray  # genes x directions; zero unless the gene follows the embedding
    bend: np.ndarray
    knot: np.ndarray
    weights: np.ndarray  # genes x terms of the refinement
    signal: np.ndarray
    coefficient_variance: np.ndarray  # genes x directions
    faint: np.ndarray  # see faint.py

    @property
    def follows(self) -> np.ndarray:
        """Whether each gene follows the embedding."""
        return np.any(self.coefficients, axis=1)

    def rates(self, embedding: np.ndarray, genes: np.ndarray) -> np.ndarray:
        """Cells x genes: the regression's rates, up to an intercept."""
        return bent_rates(embedding @ self.coefficients[genes].T, self.bend[genes], self.knot[genes])

    def rates_at(self, embedding: np.ndarray, cells: np.ndarray, genes: np.ndarray) -> np.ndarray:
        """The same for single entries."""
        scores = np.einsum("ed,ed->e", embedding[cells], self.coefficients[genes])
        return bent_rates(scores[None], self.bend[genes], self.knot[genes])[0]

    def unrefined(self) -> "GeneModel":
        return replace(self, weights=np.zeros_like(self.weights), signal=self.follows)

    def moved(self, source: np.ndarray, target: np.ndarray, n_genes: int) -> "GeneModel":
        """`n_genes` genes, of which `target` are this model's `source`, and the others flat."""
        arrays = {name: np.zeros((n_genes, *array.shape[1:]), array.dtype) for name, array in vars(self).items()}
        for name, array in arrays.items():
            array[target] = getattr(self, name)[source]
        return GeneModel(**arrays)


def expression_components(embedding: np.ndarray, coefficients: np.ndarray, most: int | None = None) -> np.ndarray:
    """The principal components of the gene head's log rates, up to one factor."""
    power, axes = np.linalg.eigh(coefficients.T @ coefficients.astype(float) + 1e-12 * np.eye(embedding.shape[1]))
    axes = (axes * np.sqrt(np.maximum(power / power[-1], 0)))[:, ::-1][:, :most].astype(np.float32)
    return in_rows(lambda rows: embedding[rows] @ axes, len(embedding))
