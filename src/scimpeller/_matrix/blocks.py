"""The counts, as compact blocks of cells in memory or on dask, and the two ways of passing over them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from scimpeller._runtime.cluster import on_each, replace_each
from scimpeller._runtime.workers import each, is_deferred, spans

T = TypeVar("T")
MAX_BLOCK_CELLS = 2**14


@dataclass(frozen=True)
class Block:
    """A CSC matrix in the narrowest types that hold it: three bytes an entry, for counts below 256."""

    indptr: np.ndarray
    cells: np.ndarray
    values: np.ndarray
    n_cells: int

    @classmethod
    def of(cls, matrix: sparse.csc_array) -> "Block":
        values = matrix.data
        if values.min(initial=0) >= 0 and (top := values.max(initial=0)) < 2**16:  # neither holds with NaN
            narrow = values.astype(np.min_scalar_type(int(top)))
            values = narrow if (narrow == values).all() else values
        return cls(matrix.indptr.astype(np.int32), matrix.indices.astype(np.uint16), values, matrix.shape[0])

    def matrix(self) -> sparse.csc_array:
        arrays = self.values.astype(np.float32, copy=False), self.cells.astype(np.int32), self.indptr
        return sparse.csc_array(arrays, shape=(self.n_cells, len(self.indptr) - 1))

    def columns(self, genes: np.ndarray) -> "Block":
        starts = self.indptr[genes]
        sizes = self.indptr[genes + 1] - starts
        indptr = np.append(0, np.cumsum(sizes)).astype(np.int32)
        if len(genes) and (np.diff(genes) == 1).all():
            entries: Any = slice(starts[0], starts[0] + indptr[-1])
        else:
            entries = np.arange(indptr[-1]) + np.repeat(starts - indptr[:-1], sizes)
        return Block(indptr, self.cells[entries], self.values[entries], self.n_cells)


@dataclass(frozen=True)
class Counts:
    """Blocks of consecutive cells, or dask futures of them. A stored NaN means "not measured".

    Passes see float32 CSC matrices. Each block indexes its own entries, so their total may pass 2^31.
    """

    blocks: list[Any]
    cells: Sequence[slice]
    n_genes: int

    @property
    def n_cells(self) -> int:
        return self.cells[-1].stop

    @property
    def on_dask(self) -> bool:
        return is_deferred(self.blocks[0])

    def by_cells(self, function: Callable[..., T], *shared: Any) -> Iterator[T]:
        """`function(matrix, cells, *shared)` for each block."""
        return on_each(partial(_on_matrix, function), self.blocks, self.cells, shared)

    def by_genes(self, function: Callable[..., T], panels: Sequence[np.ndarray], *shared: Any) -> Iterator[T]:
        """`function(columns, genes, *shared)` for each panel of genes, with its columns for all cells."""
        if self.on_dask:
            return on_each(function, [self.columns(genes) for genes in panels], panels, shared)
        return each(lambda genes: function(self.columns(genes), genes, *shared), panels)

    def rewrite(self, function: Callable[[sparse.csr_array, slice], tuple[np.ndarray, ...]]) -> list[np.ndarray]:
        """Replace the values. `function(rows, cells)` gives a block's new ones, then arrays over its cells.

        Returns those arrays for all cells.
        """
        replace_each(partial(_rewrite, function), self.blocks, self.cells)
        by_cell = list(on_each(lambda results, cells: results[1:], self.blocks, self.cells))
        replace_each(lambda results: results[0], self.blocks)
        return [np.concatenate(parts) for parts in zip(*by_cell)]

    def columns(self, genes: np.ndarray) -> Any:
        """All cells' counts of `genes` as CSC, or a dask task that gives them."""
        if not self.on_dask:
            return _join([block.columns(genes) for block in self.blocks])
        from dask import delayed

        return delayed(_join)([delayed(Block.columns)(block, genes) for block in self.blocks])

    def rows(self, cells: np.ndarray) -> sparse.csc_array:
        """The counts of the sorted `cells`."""
        return _stack(list(self.by_cells(_pick, cells)))


def gene_panels(genes: np.ndarray, n_cells: int) -> list[np.ndarray]:
    """`genes` in tiles: wide enough for vector units, narrow enough for the memory."""
    return [genes[span] for span in spans(len(genes), 64 if n_cells < 30_000 else 32 if n_cells < 2_000_000 else 16)]


def _on_matrix(function: Callable[..., T], block: Block, cells: slice, *shared: Any) -> T:
    return function(block.matrix(), cells, *shared)


def _rewrite(function: Callable[..., tuple[np.ndarray, ...]], block: Block, cells: slice) -> tuple[Any, ...]:
    rows = block.matrix().tocsr()
    values, *by_cell = function(rows, cells)
    rows.data = values.astype(np.float32)
    return Block.of(rows.tocsc()), *by_cell


def _pick(block: sparse.csc_array, cells: slice, wanted: np.ndarray) -> sparse.csc_array:
    local = wanted[np.searchsorted(wanted, cells.start) : np.searchsorted(wanted, cells.stop)] - cells.start
    return block if len(local) == block.shape[0] else block[local]


def _join(blocks: list[Block]) -> sparse.csc_array:
    """As `sparse.vstack`, whose checks of each block cost more than the copying when a panel is narrow."""
    if len(blocks) == 1:
        return blocks[0].matrix()
    sizes = np.array([np.diff(block.indptr) for block in blocks])
    indptr = np.append(0, np.cumsum(sizes.sum(0)))
    starts, first_cell = indptr[:-1] + np.cumsum(sizes, axis=0) - sizes, 0
    cells, values = np.empty(indptr[-1], np.int32), np.empty(indptr[-1], np.float32)
    for block, start, size in zip(blocks, starts, sizes):
        places = np.arange(len(block.cells)) + np.repeat(start - block.indptr[:-1], size)
        cells[places], values[places] = block.cells + np.int32(first_cell), block.values
        first_cell += block.n_cells
    return sparse.csc_array((values, cells, indptr.astype(np.int32)), shape=(first_cell, sizes.shape[1]))


def _stack(blocks: list[sparse.csc_array]) -> sparse.csc_array:
    return blocks[0] if len(blocks) == 1 else sparse.vstack(blocks, format="csc")
