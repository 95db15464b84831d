"""Operations on unweighted graphs, held as CSR matrices of ones with sorted indices."""

import numpy as np
from scipy import sparse

from scimpeller._runtime.products import product
from scimpeller._runtime.workers import in_rows, run, spans


def from_table(neighbors: np.ndarray, weights: np.ndarray | None = None) -> sparse.csr_array:
    """The graph in which cell i points to `neighbors[i]`; -1 stands for no neighbour."""
    present = neighbors >= 0
    indptr = np.concatenate([[0], np.cumsum(present.sum(1))]).astype(np.int32 if present.size < 2**31 else np.int64)
    data = np.ones(indptr[-1], np.float32) if weights is None else weights[present]
    graph = sparse.csr_array((data, neighbors[present], indptr), shape=(len(neighbors),) * 2)
    graph.sort_indices()
    return graph


def unweighted(graph: sparse.sparray) -> sparse.csr_array:
    """Ones where `graph` has a non-zero edge between different cells."""
    edges = sparse.coo_array(graph)
    keep = (edges.row != edges.col) & (edges.data != 0)
    out = sparse.csr_array((np.ones(keep.sum(), np.float32), (edges.row[keep], edges.col[keep])), shape=edges.shape)
    out.data[:] = 1
    return out


def degrees(graph: sparse.csr_array) -> np.ndarray:
    return np.diff(graph.indptr)


def transitions(graph: sparse.csr_array) -> sparse.csr_array:
    """The matrix P of a uniform random walk. A cell without neighbours stays where it is."""
    alone = degrees(graph) == 0
    if alone.any():
        graph = graph + sparse.diags_array(alone.astype(np.float32), format="csr")
    degree = degrees(graph)
    share = np.repeat((1 / degree).astype(np.float32), degree)
    return sparse.csr_array((share, graph.indices, graph.indptr), shape=graph.shape)


def induced(graph: sparse.csr_array, cells: np.ndarray) -> sparse.csr_array:
    """The graph among the sorted `cells`."""
    return graph if len(cells) == graph.shape[0] else graph[cells][:, cells]


def side_by_side(graphs: list[sparse.csr_array]) -> sparse.csr_array:
    """One graph, with the cells numbered graph after graph."""
    if len(graphs) == 1:
        return graphs[0]
    starts = np.cumsum([0, *(graph.shape[0] for graph in graphs)]).tolist()
    indices = np.concatenate([graph.indices + start for graph, start in zip(graphs, starts)])
    indptr = np.cumsum(np.concatenate([[0], *map(degrees, graphs)]), dtype=indices.dtype)
    return sparse.csr_array((np.ones(len(indices), np.float32), indices, indptr), shape=(starts[-1],) * 2)


def second_ring(graph: sparse.csr_array, max_degree: int = 10) -> sparse.csr_array:
    """Cells two steps away and no nearer. Dense graphs are thinned first, or it would grow with degree squared."""
    degree = degrees(graph)
    rank = np.arange(graph.nnz) - np.repeat(graph.indptr[:-1], degree)
    thinned = graph.copy()
    thinned.data[rank % np.repeat(-(-degree // max_degree), degree) > 0] = 0
    thinned.eliminate_zeros()
    within_one = graph + sparse.eye_array(len(degree), dtype=np.float32, format="csr")

    def beyond(rows: slice) -> sparse.csr_array:
        reached = thinned[rows] @ thinned
        reached.sort_indices()
        return edges_of(edges_of(reached) > within_one[rows])

    return sparse.vstack(run(beyond, spans(len(degree), 2**14)), format="csr")


def edges_of(distances: sparse.csr_array) -> sparse.csr_array:
    """Ones at every stored entry: unlike in `unweighted`, a distance of zero is an edge."""
    return sparse.csr_array((np.ones(distances.nnz, np.float32), distances.indices, distances.indptr), distances.shape)


def smooth(spatial: sparse.csr_array, values: np.ndarray, n_steps: int = 1) -> np.ndarray:
    """The mean of a cell's values and those around it, taken `n_steps` times."""
    mean = local_mean(spatial)
    for _ in range(n_steps):
        values = product(mean, values)
    return values


def local_mean(spatial: sparse.csr_array) -> sparse.csr_array:
    return transitions(spatial + sparse.eye_array(spatial.shape[0], dtype=np.float32, format="csr"))


def majority(graph: sparse.csr_array, labels: np.ndarray) -> np.ndarray:
    """For each row, the label that most of its weight points to."""
    return product(graph, np.eye(labels.max() + 1, dtype=np.float32)[labels]).argmax(1)


def extremes(graph: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    """Cells x 2 channels: the largest and the smallest values among a cell's neighbours, or its own if it has none."""
    graph, values = transitions(graph), np.ascontiguousarray(values)

    def of_rows(rows: slice) -> np.ndarray:
        starts, degree = graph.indptr[rows], degrees(graph[rows])
        largest = values[graph.indices[starts]]
        smallest = largest.copy()
        for rank in range(1, degree.max()):
            theirs = values[graph.indices[starts + np.minimum(rank, degree - 1)]]
            np.maximum(largest, theirs, out=largest)
            np.minimum(smallest, theirs, out=smallest)
        return np.hstack([largest, smallest])

    return in_rows(of_rows, len(values), 8192)
