"""Stage 6: k-means with the number of clusters from Louvain, as in the paper; and Leiden."""

import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import igraph
import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning


def cluster_count(graph: sparse.csr_array, seed: int) -> int:
    """A share of Louvain's count, which runs high, and more so for many cells."""
    with _undirected(graph, seed) as network:
        n_communities = len(network.community_multilevel(weights="weight"))
    return max(round(n_communities * (0.8 if graph.shape[0] < 2000 else 0.5)), 1)


def leiden(graph: sparse.csr_array, resolution: float, seed: int) -> np.ndarray:
    with _undirected(graph, seed) as network:
        found = network.community_leiden("modularity", "weight", resolution)
    return np.array(found.membership)


@contextmanager
def _undirected(graph: sparse.csr_array, seed: int) -> Iterator[igraph.Graph]:
    """The graph in igraph, whose one random generator is seeded meanwhile."""
    edges = sparse.triu(graph + graph.T, k=1, format="coo")
    network = igraph.Graph(graph.shape[0], zip(edges.row.tolist(), edges.col.tolist()))
    network.es["weight"] = edges.data.tolist()
    igraph.set_random_number_generator(random.Random(seed))
    try:
        yield network
    finally:
        igraph.set_random_number_generator(random)


def k_means(embedding: np.ndarray, n_clusters: int, seed: int, previous: np.ndarray | None = None) -> np.ndarray:
    """Labels from 0, largest cluster first. Starting from the `previous` labels lets the rounds settle."""
    start: dict[str, object] = {"n_init": 5}
    if previous is not None and previous.max() + 1 == n_clusters:
        start = {"n_init": 1, "init": np.stack([embedding[previous == k].mean(0) for k in range(n_clusters)])}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # identical cells give fewer clusters, which is right
        labels = KMeans(min(n_clusters, len(embedding)), random_state=seed % 2**32, **start).fit_predict(embedding)
    return by_size(labels)


def by_size(labels: np.ndarray) -> np.ndarray:
    """Renumbered from 0, largest cluster first."""
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]
