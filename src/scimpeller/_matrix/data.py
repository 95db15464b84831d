"""The checked input, as every step takes it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from scimpeller._graphs.adjacency import induced
from scimpeller._matrix.blocks import MAX_BLOCK_CELLS, Block, Counts
from scimpeller._matrix.operations import measured, unmeasured
from scimpeller._matrix.panels import common_genes, measures_just
from scimpeller._runtime.workers import spans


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
    touching: sparse.csr_array | None = None  # the shortest edges of the spatial graph
    fixed_gene_graph: sparse.csr_array | None = None  # the user's own, which has seen every molecule

    @property
    def n_cells(self) -> int:
        return len(self.batch)

    def subset(self, cells: np.ndarray, genes: np.ndarray) -> "Data":
        """The sorted `cells` with `genes` alone, in memory. Some of them may then be empty."""
        matrix = self.counts.rows(cells)[:, genes]
        rows = spans(len(cells), MAX_BLOCK_CELLS)
        counts = Counts(
            [Block.of(matrix[part]) for part in rows] if len(rows) > 1 else [Block.of(matrix)], rows, len(genes)
        )
        n_missing = np.diff(unmeasured(matrix).indptr)
        common, batch = common_genes(counts, n_missing), np.unique(self.batch[cells], return_inverse=True)[1]
        return Data(
            counts=counts,
            total=measured(matrix).sum(1, dtype=float),
            n_stored=np.bincount(matrix.indices, minlength=len(cells)),
            step=self.step[cells],
            common=common,
            measures_common=measures_just(counts, common, n_missing),
            log_factor=self.log_factor[cells],
            batch=batch.astype(np.int32),
            n_batches=int(batch.max()) + 1,
            has_counts=self.has_counts,
            spatial_graph=None if self.spatial_graph is None else induced(self.spatial_graph, cells),
            touching=None if self.touching is None else induced(self.touching, cells),
        )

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
