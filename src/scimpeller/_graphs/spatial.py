"""Edges between nearby cells (Impeller, eq. 1)."""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from scimpeller._runtime.workers import run, spans

# A lattice's neighbours lie at 1 or sqrt(2) spacings, the next ones at sqrt(3) or more.
_REACH = 1.5
_TIE = 1.03
_N_TOUCHING = 4
_MAX_MEAN_DEGREE = 1000


def spatial_distances(
    coordinates: np.ndarray, library: np.ndarray, *, n_neighbors: int | None = None, radius: float | None = None
) -> sparse.csr_array:
    """Symmetric distances between neighbours of one library. Cells with NaN coordinates get none."""
    located = np.isfinite(coordinates).all(1)
    pairs = [np.empty((0, 2), dtype=np.int64)]
    for code in np.unique(library[located]):
        cells = np.flatnonzero(located & (library == code))
        if len(cells) > 1:
            tree = KDTree(coordinates[cells], balanced_tree=False)
            pairs.append(cells[_nearest(tree, n_neighbors) if radius is None else _within(tree, radius)])
    first, second = np.concatenate(pairs).astype(np.int32).T
    graph = sparse.csr_array((np.ones(len(first), np.float32), (first, second)), shape=(len(library),) * 2)
    graph = graph + graph.T
    graph.sort_indices()
    graph.data = edge_lengths(graph, coordinates)
    return graph


def edge_lengths(graph: sparse.csr_array, coordinates: np.ndarray) -> np.ndarray:
    return np.sqrt(sum((np.repeat(axis, np.diff(graph.indptr)) - axis[graph.indices]) ** 2 for axis in coordinates.T))


def others_nearby(tree: KDTree, k: int, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Distances to, and indices of, each cell's `k` nearest other cells."""
    found = run(lambda part: tree.query(tree.data[cells[part]], k + 1), spans(len(cells), 2**14))
    distance, index = map(np.concatenate, zip(*found))
    # Among repeated coordinates a cell need not come first in its own list, or be in it at all.
    own = index == cells[:, None]
    own[~own.any(1), -1] = True
    return distance[~own].reshape(-1, k), index[~own].reshape(-1, k)


def _within(tree: KDTree, radius: float) -> np.ndarray:
    probes = tree.data[:: tree.n // 100 + 1]
    degree = tree.query_ball_point(probes, radius, return_length=True).mean()
    if degree > _MAX_MEAN_DEGREE:
        raise ValueError(
            f"radius={radius} gives about {degree:.0f} neighbours a cell, above the limit of {_MAX_MEAN_DEGREE}. "
            "It is in the units of the coordinates; leave it out for a graph that needs no units."
        )
    return tree.query_pairs(radius, output_type="ndarray")


def _nearest(tree: KDTree, n_neighbors: int | None) -> np.ndarray:
    """The `n_neighbors` nearest; by default six and their ties, less edges that are long for their surroundings."""
    # In the tree's own order, each query finds what it needs in the cache.
    found, back = others_nearby(tree, min(n_neighbors or 8, tree.n - 1), tree.indices), np.argsort(tree.indices)
    distance, index = (np.take(array, back, axis=0) for array in found)
    keep = np.ones(index.shape, dtype=bool)
    if n_neighbors is None:
        sixth = distance[:, :6][:, -1]
        # The second smallest among the neighbours' ignores those at a border, whose sixth neighbour is far.
        spacing = np.sort(sixth[index[:, :6]], axis=1)[:, min(1, index.shape[1] - 1)]
        keep = (distance <= _TIE * sixth[:, None]) & (distance <= _REACH * np.minimum(spacing[:, None], spacing[index]))
    return np.column_stack([np.nonzero(keep)[0], index[keep]])


def touching(graph: sparse.csr_array, coordinates: np.ndarray) -> sparse.csr_array:
    """Each cell's four shortest edges in `graph`, and their ties: the neighbours that it most likely touches."""
    lengths, degree = edge_lengths(graph, coordinates), np.diff(graph.indptr)
    starts, degree, left = graph.indptr[:-1][degree > 0], degree[degree > 0], lengths.copy()
    longest = np.zeros(len(lengths))
    for _ in range(_N_TOUCHING if graph.nnz else 0):
        shortest = np.repeat(np.fmin.reduceat(left, starts), degree)
        n_taken = np.repeat(np.add.reduceat(np.isnan(left), starts), degree)
        longest = np.where(n_taken < _N_TOUCHING, np.fmax(longest, shortest), longest)
        left[left == shortest] = np.nan
    kept = sparse.csr_array(
        (lengths <= _TIE * longest, graph.indices, graph.indptr), graph.shape, np.float32, copy=True
    )
    kept.eliminate_zeros()
    return kept
