"""The graph of cells that are alike in expression."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scimpeller._graphs.adjacency import from_table
from scimpeller._graphs.prune import prune
from scimpeller._runtime.checks import check_integer

# Later components add more noise to a distance than signal.
SEARCH_DIMENSIONS = 32


@dataclass(frozen=True)
class GeneGraph:
    """How expression neighbours are found. `n_pcs=None` takes the components that stand above noise."""

    n_neighbors: int = 15
    n_top_genes: int = 2000
    n_pcs: int | None = None
    prune: bool = False

    def __post_init__(self) -> None:
        check_integer("n_neighbors", self.n_neighbors)
        check_integer("n_top_genes", self.n_top_genes, 2)
        check_integer("n_pcs", 1 if self.n_pcs is None else self.n_pcs)

    def distances(self, index: np.ndarray, distance: np.ndarray) -> sparse.csr_array:
        """The graph of the cells x neighbours table that a search gave."""
        return from_table(prune(index, distance) if self.prune else index, distance)
