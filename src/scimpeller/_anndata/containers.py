"""Reading any kind of matrix as clean sparse blocks of cells."""

from copy import deepcopy
from typing import Any

import numpy as np
from anndata import AnnData
from scipy import sparse

from scimpeller._anndata.on_disk import with_annotations_loaded
from scimpeller._matrix.blocks import MAX_BLOCK_CELLS, Block, Counts
from scimpeller._runtime.cluster import replace_each
from scimpeller._runtime.workers import is_deferred, run, spans


def cell_blocks(shape: tuple[int, int]) -> list[slice]:
    """Blocks that depend on the shape alone, so that every container gives the same sums."""
    return spans(shape[0], int(np.clip(2**26 // shape[1], 256, MAX_BLOCK_CELLS)))


def is_out_of_memory(matrix: Any) -> bool:
    return not (isinstance(matrix, np.ndarray) or sparse.issparse(matrix) or hasattr(matrix, "to_numpy"))


def checked(matrix: Any) -> Any:
    """`matrix`, if its sparse indices are in range: neither scipy's loops nor our kernels check them."""
    if sparse.issparse(matrix) and matrix.format in ("csr", "csc"):
        n_lines, length = matrix.shape if matrix.format == "csr" else matrix.shape[::-1]
        indptr, n_entries = matrix.indptr, min(len(matrix.indices), len(matrix.data))
        if len(indptr) != n_lines + 1 or indptr[0] != 0 or indptr[-1] > n_entries or (np.diff(indptr) < 0).any():
            raise ValueError("A sparse matrix is damaged: its indptr does not fit its entries. Read it again.")
        indices = matrix.indices[: indptr[-1]]
        if len(indices) and not 0 <= indices.min() <= indices.max() < length:
            raise ValueError(f"A sparse matrix is damaged: it has an index outside 0 to {length - 1}. Read it again.")
    return matrix


def read_counts(matrix: Any) -> Counts:
    """Without duplicates or stored zeros. The blocks of a dask array stay on its cluster, if there is one."""
    cells = cell_blocks(matrix.shape)
    if is_deferred(matrix):
        matrix = matrix.map_blocks(checked, meta=matrix._meta)
        blocks = list(matrix.rechunk((tuple(rows.stop - rows.start for rows in cells), -1)).to_delayed().ravel())
        replace_each(_clean, blocks)
        return Counts(blocks, cells, matrix.shape[1])
    if getattr(checked(matrix), "format", None) == "csc" and len(cells) > 1:  # rows of CSC cost a pass over all of it
        matrix = checked(matrix[:, :]).tocsr()
    elif hasattr(matrix, "to_numpy"):
        matrix = matrix.to_numpy()
    if is_out_of_memory(matrix):  # a file is read from one thread
        return Counts([_clean(checked(matrix[rows])) for rows in cells], cells, matrix.shape[1])
    return Counts(run(lambda rows: _clean(matrix if len(cells) == 1 else matrix[rows]), cells), cells, matrix.shape[1])


def _clean(block: Any) -> Block:
    if sparse.issparse(block):
        # float32 first: duplicates of a small integer type would overflow when summed.
        block = sparse.csc_array(block.astype(np.float32, copy=block.format == "csc"))
        block.sum_duplicates()
        block.eliminate_zeros()
    else:
        dense = np.asarray(block, dtype=np.float32).T
        stored = np.flatnonzero(dense != 0)
        indptr = np.searchsorted(stored, np.arange(len(dense) + 1) * dense.shape[1])
        block = sparse.csc_array((dense.ravel()[stored], stored % dense.shape[1], indptr), shape=dense.shape[::-1])
    return Block.of(block)


def dense_columns(matrix: Any, columns: np.ndarray) -> np.ndarray:
    order = np.argsort(columns)  # files are read in order
    part = matrix[:, columns[order]]
    part = part.compute() if hasattr(part, "compute") else part
    return np.asarray(part.toarray() if sparse.issparse(part) else part, dtype=np.float32)[:, np.argsort(order)]


def copy_of(adata: AnnData) -> AnnData:
    """`adata.copy()`, which for a backed object would raise, as `to_memory()` would close the user's file."""
    if not adata.isbacked:
        return with_annotations_loaded(adata).copy()
    raw = adata.raw
    out = annotations_of(adata, X=adata.X[:], var=adata.var.copy())
    out.layers = {key: value.copy() for key, value in adata.layers.items() if key is not None}
    out.varm, out.varp = ({key: value.copy() for key, value in slot.items()} for slot in (adata.varm, adata.varp))
    if raw is not None:
        out.raw = AnnData(raw.X[:], obs=adata.obs[[]], var=raw.var.copy(), varm=dict(raw.varm))
    return out


def annotations_of(adata: AnnData, **others: Any) -> AnnData:
    """A new object with copies of all that `adata` knows about its cells."""
    adata = with_annotations_loaded(adata)
    obsm, obsp = ({key: value.copy() for key, value in slot.items()} for slot in (adata.obsm, adata.obsp))
    return AnnData(obs=adata.obs.copy(), obsm=obsm, obsp=obsp, uns=deepcopy(dict(adata.uns)), **others)
