"""Stage 6: k-means, with the number of clusters from Louvain."""

import random
import warnings

import igraph
import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning


def cluster_count(graph: sparse.csr_array, seed: int) -> int:
    """A share of Louvain's count, which runs high, and more so for many cells."""
    edges = sparse.triu(graph + graph.T, k=1, format="coo")
    network = igraph.Graph(graph.shape[0], np.column_stack([edges.row, edges.col]).tolist())
    igraph.set_random_number_generator(random.Random(seed))
    try:
        n_communities = len(network.community_multilevel(weights=edges.data.tolist()))
    finally:
        igraph.set_random_number_generator(random)
    return max(round(n_communities * (0.8 if graph.shape[0] < 2000 else 0.5)), 1)


def k_means(embedding: np.ndarray, n_clusters: int, seed: int, previous: np.ndarray | None = None) -> np.ndarray:
    """Labels from 0, largest cluster first. Starting from the `previous` labels lets the rounds settle."""
    start: dict[str, object] = {"n_init": 5}
    if previous is not None and previous.max() + 1 == n_clusters:
        start = {"n_init": 1, "init": np.stack([embedding[previous == k].mean(0) for k in range(n_clusters)])}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # identical cells give fewer clusters, which is right
        labels = KMeans(min(n_clusters, len(embedding)), random_state=seed % 2**32, **start).fit_predict(embedding)
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]
