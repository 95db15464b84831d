"""What the pipeline is given."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scimpeller._counts.blocks import Counts
from scimpeller._runtime.checks import check_integer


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


@dataclass(frozen=True)
class Data:
    """Checked input, without empty cells or genes."""

    counts: Counts
    total: np.ndarray  # each cell's molecules
    n_stored: np.ndarray  # each cell's stored entries
    step: np.ndarray  # each cell's value of one count in the input, before any log or root
    common: np.ndarray  # whether a gene was measured in (nearly) all cells; depth counts only those
    measures_common: np.ndarray  # whether a cell measured the common genes and no others
    log_factor: np.ndarray  # `log1p(counts * log_factor)` is what the published objectives work on
    batch: np.ndarray
    n_batches: int
    whole_entries: bool = False  # there are no molecules to split
    spatial_graph: sparse.csr_array | None = None
    fixed_gene_graph: sparse.csr_array | None = None  # the user's own, which has seen every molecule

    @property
    def n_cells(self) -> int:
        return len(self.batch)

    @property
    def n_genes(self) -> int:
        return self.counts.n_genes
