"""The counts, as sparse blocks of cells in memory or on dask, and the two ways of passing over them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from scimpeller._runtime.jit import kernel
from scimpeller._runtime.products import plain
from scimpeller._runtime.workers import each, is_deferred

T = TypeVar("T")


@dataclass(frozen=True)
class Counts:
    """Float32 CSC blocks of consecutive cells, or dask tasks that give them. A stored NaN means "not measured".

    Each block indexes its own entries, so their total may pass 2^31.
    """

    blocks: Sequence[Any]
    cells: Sequence[slice]
    n_genes: int

    @property
    def n_cells(self) -> int:
        return self.cells[-1].stop

    @property
    def on_dask(self) -> bool:
        return is_deferred(self.blocks[0])

    def by_cells(self, function: Callable[..., T], *shared: Any) -> Iterator[T]:
        """`function(block, cells, *shared)` for each block."""
        if not self.on_dask:
            return each(lambda block, cells: function(block, cells, *shared), self.blocks, self.cells)
        return _on_dask(function, self.blocks, self.cells, shared)

    def by_genes(self, function: Callable[..., T], panels: Sequence[np.ndarray], *shared: Any) -> Iterator[T]:
        """`function(columns, genes, *shared)` for each panel of genes, with its columns for all cells."""
        if not self.on_dask:
            return each(lambda genes: function(self.columns(genes), genes, *shared), panels)
        return _on_dask(function, [self.columns(genes) for genes in panels], panels, shared)

    def columns(self, genes: np.ndarray) -> Any:
        """All cells' counts of `genes` as CSC, or a dask task that gives them."""
        if not self.on_dask:
            return _stack([_cut(block, genes) for block in self.blocks])
        from dask import delayed

        return delayed(_stack)([delayed(_cut)(block, genes) for block in self.blocks])

    def rows(self, cells: np.ndarray) -> sparse.csc_array:
        """The counts of the sorted `cells`."""
        return _stack(list(self.by_cells(_pick, cells)))


def _on_dask(
    function: Callable[..., T], data: Sequence[Any], places: Sequence[Any], shared: Sequence[Any]
) -> Iterator[T]:
    import dask

    once = [dask.delayed(value, traverse=False) for value in shared]
    return iter(dask.compute(*(dask.delayed(function)(part, place, *once) for part, place in zip(data, places))))


def _cut(block: sparse.csc_array, genes: np.ndarray) -> sparse.csc_array:
    return block[:, genes]


def _pick(block: sparse.csc_array, cells: slice, wanted: np.ndarray) -> sparse.csc_array:
    local = wanted[np.searchsorted(wanted, cells.start) : np.searchsorted(wanted, cells.stop)] - cells.start
    return block if len(local) == block.shape[0] else block[local]


def _stack(blocks: list[sparse.csc_array]) -> sparse.csc_array:
    return blocks[0] if len(blocks) == 1 else sparse.vstack(blocks, format="csc")


def with_data(matrix: sparse.sparray, data: np.ndarray) -> Any:
    """A compressed matrix with the entries of `matrix` and the values `data`."""
    return type(matrix)((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def without_zeros(matrix: sparse.sparray, data: np.ndarray) -> Any:
    """`with_data`, storing only what is not zero."""
    kept = np.flatnonzero(data != 0)
    indptr = np.searchsorted(kept, matrix.indptr).astype(matrix.indptr.dtype)
    return type(matrix)((data[kept], matrix.indices[kept], indptr), shape=matrix.shape)


def measured(matrix: sparse.sparray) -> Any:
    """`matrix` with zeros for the entries that were not measured."""
    missing = np.isnan(matrix.data)
    return without_zeros(matrix, np.where(missing, 0, matrix.data)) if missing.any() else matrix


def unmeasured(matrix: sparse.sparray) -> Any:
    """Ones at the entries that were not measured."""
    return without_zeros(matrix, np.isnan(matrix.data).astype(np.float32))


def by_batch(values: np.ndarray, batch: np.ndarray, n_batches: int) -> np.ndarray:
    """Cells x batches, with each cell's value in its batch's column."""
    out = np.zeros((len(batch), n_batches), dtype=np.float32)
    out[np.arange(len(batch)), batch] = values
    return out


def batch_sums(matrix: sparse.csc_array, batch: np.ndarray, n_batches: int) -> np.ndarray:
    """Batches x genes totals, in float64."""
    sums = np.zeros((matrix.shape[1], n_batches))
    _add_by_batch(*plain(matrix), batch.astype(np.int32, copy=False), sums)
    return sums.T


@kernel
def _add_by_batch(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, batch: np.ndarray, sums: np.ndarray
) -> None:
    for gene in range(len(sums)):
        for entry in range(np.uint64(indptr[gene]), np.uint64(indptr[gene + 1])):
            sums[gene, np.uint32(batch[np.uint32(indices[entry])])] += data[entry]
