"""Sparse layers from a pass over the counts, without holding the blocks and the whole at once."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from scimpeller._anndata.values import Values


def sparse_layers(
    values: Values, columns: np.ndarray, function: Callable[..., list[sparse.csc_array]], *shared: Any
) -> list[sparse.csr_matrix]:
    """The layers that `function(block, cells, *shared)` gives, in the object's rows and the source's `columns`.

    They store no entry that the counts do not.
    """
    shape, most = (values.other_values.shape[0], len(columns)), values.n_stored.sum()
    blocks = values.counts.by_cells(_in_columns, values.genes, len(values.source.var), columns, function, *shared)
    layers: list[list[np.ndarray]] = []
    for cells, parts in zip(values.counts.cells, blocks):
        # Memory that is never written to costs nothing.
        layers = layers or [
            [np.empty(most, p.dtype), np.empty(most, np.int32), np.zeros(shape[0] + 1, int)] for p in parts
        ]
        for (data, indices, ends), part in zip(layers, parts):
            start = ends[values.cells[cells.start - 1] + 1] if cells.start else 0
            data[start : start + part.nnz], indices[start : start + part.nnz] = part.data, part.indices
            ends[values.cells[cells] + 1] = start + part.indptr[1:]
    for data, indices, ends in layers:
        np.maximum.accumulate(ends, out=ends)  # an empty cell ends where the one before it does
        for array in (data, indices):
            array.resize(ends[-1], refcheck=False)
    return [sparse.csr_matrix(tuple(arrays), shape) for arrays in layers]


def _in_columns(
    block: sparse.csc_array,
    cells: slice,
    genes: np.ndarray,
    n_features: int,
    columns: np.ndarray,
    function: Callable[..., list[sparse.csc_array]],
    *shared: Any,
) -> list[sparse.csr_array]:
    parts, sizes = [], np.zeros(n_features + 1, dtype=np.int32)
    for part in function(block, cells, *shared):
        sizes[genes + 1] = np.diff(part.indptr)
        indptr = np.cumsum(sizes, dtype=np.int32)
        parts.append(
            sparse.csc_array((part.data, part.indices, indptr), (part.shape[0], n_features))[:, columns].tocsr()
        )
    return parts
