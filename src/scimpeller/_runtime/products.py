"""Sparse times dense, in float32. scipy's loop is not built for wide vector units, and is several times slower."""

import numpy as np
from scipy import sparse

from scimpeller._runtime.jit import kernel
from scimpeller._runtime.lanes import WIDTH, aligned, broadcast, load, padded, prefetch, store
from scimpeller._runtime.workers import run, spans

AHEAD = 32  # entries between asking memory for a row and using it


def product(matrix: sparse.sparray, dense: np.ndarray, plus: tuple[np.ndarray, np.ndarray] | None = None) -> np.ndarray:
    """`matrix @ dense` for a CSR or CSC matrix. For CSR, `plus` is a matrix and a factor for each column to add."""
    n_rows, width = matrix.shape[0], dense.shape[1]
    indptr, indices, data = plain(matrix)
    if matrix.format == "csc":
        out = padded(np.empty((n_rows, 0), dtype=np.float32), width)
        _scatter(indptr, indices, data, padded(dense), out)
        return out[:, :width]
    dense, base, factor = map(_wide_enough, (dense, *(plus or (dense[:0], np.ones(width)))))
    out = aligned(n_rows, dense.shape[1])
    blocks = spans(n_rows, max(2**23 * n_rows // (matrix.nnz * width + 1), 1))
    run(lambda rows: _gather(indptr[rows.start :], indices, data, dense, base[rows], factor, out[rows]), blocks)
    return out[:, :width]


def _wide_enough(values: np.ndarray) -> np.ndarray:
    values = np.atleast_2d(values)
    return padded(values, WIDTH) if values.shape[1] < WIDTH else np.ascontiguousarray(values, dtype=np.float32)


def plain(matrix: sparse.sparray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A compressed matrix's arrays in the one set of types that kernels are compiled for."""
    return (
        matrix.indptr.astype(np.int64),
        matrix.indices.astype(np.int32, copy=False),
        matrix.data.astype(np.float32, copy=False),
    )


@kernel
def _tile(first: int, width: int) -> tuple[int, int, int, int]:
    """Four runs of columns from `first`. Those that would pass the end move back, and repeat some work."""
    last = width - WIDTH
    return min(first, last), min(first + WIDTH, last), min(first + 2 * WIDTH, last), min(first + 3 * WIDTH, last)


@kernel
def _gather(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    dense: np.ndarray,
    base: np.ndarray,
    factor: np.ndarray,
    out: np.ndarray,
) -> None:
    width = dense.shape[1]
    for row in range(len(out)):
        own = row * width
        for first in range(0, width, 4 * WIDTH):
            i, j, k, m = _tile(first, width)
            a = b = c = d = broadcast(0)
            if len(base):
                a, b = load(base, own + i) * load(factor, i), load(base, own + j) * load(factor, j)
                c, d = load(base, own + k) * load(factor, k), load(base, own + m) * load(factor, m)
            for entry in range(indptr[row], indptr[row + 1]):
                soon = indices[np.uint64(min(entry + AHEAD, len(indices) - 1))] * width
                for offset in (i, j, k, m):
                    prefetch(dense, soon + offset)
                at, value = indices[np.uint64(entry)] * width, broadcast(data[np.uint64(entry)])
                a, b = a + value * load(dense, at + i), b + value * load(dense, at + j)
                c, d = c + value * load(dense, at + k), d + value * load(dense, at + m)
            store(out, own + i, a)
            store(out, own + j, b)
            store(out, own + k, c)
            store(out, own + m, d)


@kernel
def _scatter(indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, dense: np.ndarray, out: np.ndarray) -> None:
    width = dense.shape[1]
    for column in range(len(dense)):
        for entry in range(indptr[column], indptr[column + 1]):
            at, value = indices[np.uint64(entry)] * width, broadcast(data[np.uint64(entry)])
            for j in range(0, width, WIDTH):
                store(out, at + j, load(out, at + j) + value * load(dense, column * width + j))
