"""The two sides, each imputed alone."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from scimpeller._graphs.adjacency import transitions


@dataclass(frozen=True)
class Panel:
    """Cells as a panel shows them."""

    # Cells x (genes + 2): the square roots of the imputed shares, with the shared genes first; then the root of the
    # shared genes' summed share; then 1. Every prediction is a linear function of these.
    features: np.ndarray
    n_shared: int
    depth: np.ndarray
    graphs: list[sparse.csr_array]  # that average over the cells alike in expression, and in tissue over those nearby

    @classmethod
    def of(
        cls,
        shares: Iterable[np.ndarray],
        n_genes: int,
        n_shared: int,
        depth: np.ndarray,
        graphs: list[sparse.csr_array],
    ) -> "Panel":
        """From the cells x genes `shares`, given a few genes at a time."""
        features, start = np.ones((len(depth), n_genes + 2), dtype=np.float32), 0
        for part in shares:
            features[:, start : start + part.shape[1]] = np.sqrt(part)
            start += part.shape[1]
        shared = features[:, :n_shared]
        features[:, -2] = np.sqrt(np.einsum("ij,ij->i", shared, shared)) + 1e-9
        return cls(features, n_shared, depth, list(map(transitions, graphs)))

    def shared_roots(self, cells: np.ndarray | slice) -> np.ndarray:
        """Cells x shared genes: the square roots of their shares among themselves."""
        features = self.features[cells]
        return features[:, : self.n_shared] / features[:, -2:-1]


@dataclass(frozen=True)
class ReferenceGenes:
    """Reference cells x some genes."""

    observed: np.ndarray
    imputed: np.ndarray
    follows: np.ndarray  # whether a gene varies with the cells' state at all
    total: np.ndarray  # each cell's molecules of all genes

    @cached_property
    def counts(self) -> np.ndarray:
        """Halfway between the two: imputed values alone hide how noisy a gene is, and would be trusted too much."""
        return (self.observed + self.imputed) / 2

    def columns(self, genes: np.ndarray) -> "ReferenceGenes":
        return ReferenceGenes(self.observed[:, genes], self.imputed[:, genes], self.follows[genes], self.total)


@dataclass(frozen=True)
class LeftOut:
    """Some cells of the panel, imputed without a few of the shared genes, and what those genes showed."""

    panel: Panel
    genes: np.ndarray  # among the shared ones
    observed: np.ndarray  # cells x genes
