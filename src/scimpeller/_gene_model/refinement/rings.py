"""The cells that a cell's estimate is refined by."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scimpeller._graphs.adjacency import degrees, second_ring

# The terms: the cell's own count, its bursts, its expression neighbours, and its first and second spatial ring.
OWN, BURST, ALIKE, NEAR, AROUND = range(5)
N_TERMS = 5
N_RINGS = 3


@dataclass(frozen=True)
class Rings:
    """Each cell's expression neighbours and two spatial rings: ring r of cell i is row `3 * i + r`."""

    indptr: np.ndarray
    indices: np.ndarray

    def alike(self) -> sparse.csr_array:
        """The graph of the expression neighbours."""
        n_cells = len(self.indptr) // N_RINGS
        ones = np.ones(len(self.indices), np.float32)
        return sparse.csr_array((ones, self.indices, self.indptr), shape=(N_RINGS * n_cells, n_cells))[::N_RINGS]


def spatial_rings(spatial: sparse.csr_array | None, n_cells: int) -> tuple[sparse.csr_array, sparse.csr_array]:
    if spatial is None:
        return (sparse.csr_array((n_cells, n_cells), dtype=np.float32),) * 2
    return spatial, second_ring(spatial)


def interleave(*rings: sparse.csr_array) -> Rings:
    """From the expression graph and the two spatial rings."""
    sizes = np.column_stack([degrees(ring) for ring in rings]).ravel()
    kind = np.repeat(np.tile(np.arange(N_RINGS, dtype=np.int8), len(sizes) // N_RINGS), sizes)
    indices = np.empty(len(kind), dtype=np.int32)
    for number, ring in enumerate(rings):
        indices[kind == number] = ring.indices
    return Rings(np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)]), indices)
