"""The checked input, as every step takes it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from scimpeller._matrix.blocks import Counts
from scimpeller._matrix.operations import measured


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
    has_counts: bool = True  # otherwise there are no molecules to split
    spatial_graph: sparse.csr_array | None = None
    fixed_gene_graph: sparse.csr_array | None = None  # the user's own, which has seen every molecule

    @property
    def n_cells(self) -> int:
        return len(self.batch)

    @cached_property
    def depth(self) -> np.ndarray:
        """Each cell's molecules of the common genes."""
        if self.common.all():
            return self.total.astype(np.float32)
        common = self.common.astype(np.float32)
        return np.concatenate(list(self.counts.by_cells(lambda block, cells: measured(block) @ common)))

    @property
    def n_genes(self) -> int:
        return self.counts.n_genes
