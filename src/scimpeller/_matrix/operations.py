"""Small operations on compressed matrices of counts, in which a stored NaN means "not measured"."""

from typing import Any

import numpy as np
from scipy import sparse

from scimpeller._runtime.jit import kernel
from scimpeller._runtime.products import plain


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


def drop_unmeasured(values: np.ndarray, counts: sparse.csc_array) -> np.ndarray:
    """`values` with zeros, in place, where `counts` was not measured."""
    if np.isnan(counts.data).any():
        values[unmeasured(counts).nonzero()] = 0
    return values
