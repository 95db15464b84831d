"""scGAEGAT's clusters under the default objective: found in the training sample, and carried to all cells."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from scimpeller._encoders.gaegat.clustering import GRAPH_DIMENSIONS, Clustering
from scimpeller._encoders.gaegat.network import MoleculeAutoencoder
from scimpeller._encoders.gaegat.settings import Gaegat
from scimpeller._features.feature_map import project_all
from scimpeller._features.folds import Folds
from scimpeller._features.sample import Cells
from scimpeller._graphs.adjacency import from_table, majority
from scimpeller._graphs.neighbors import nearest
from scimpeller._matrix.data import Data
from scimpeller._pipeline.embedding import embeddings_to_store
from scimpeller._pipeline.model import FittedModel
from scimpeller._runtime.products import product


@dataclass(frozen=True)
class SampleClusters:
    labels: np.ndarray
    rounds: dict[str, np.ndarray]


def cluster_sample(
    embedding: np.ndarray, coefficients: np.ndarray, parts: Folds, settings: Gaegat, seed: int
) -> SampleClusters:
    """`embedding` has seen the folds alone, so the molecules set aside can judge the clusters."""
    from scimpeller._encoders.gaegat.communities import Molecules, find_communities  # igraph and sklearn load slowly

    if settings.n_clusters is not None and settings.n_clusters > len(embedding):
        raise ValueError(
            f"n_clusters={settings.n_clusters} is more than the {len(embedding)} cells that are clustered."
        )
    points = embeddings_to_store(embedding, coefficients, parts.folds.batch, None, np.random.default_rng(seed))[0]
    molecules = Molecules(parts.train, parts.set_aside().counts[0])
    return SampleClusters(*find_communities(points, molecules, settings, seed))


def cluster_all_cells(
    found: SampleClusters, model: FittedModel, data: Data, cells: Cells, embedding: np.ndarray, device: Any
) -> Clustering:
    """A cell outside the sample takes the majority of its nearest sampled ones."""
    sample, labels = np.flatnonzero(cells.reference), found.labels
    if len(sample) < data.n_cells:
        neighbors = from_table(nearest(embedding, model.feature_map.gene_graph.n_neighbors, sample)[0])[:, sample]
        labels = majority(neighbors, labels)
        labels[sample] = found.labels
    view = model.feature_map.view(*project_all(data, model.feature_map.basis), cells)[0]
    attention = cast(MoleculeAutoencoder, model.encoder.network(model.settings, view, device)).attention(view)
    leading = np.pad(embedding[:, :GRAPH_DIMENSIONS], ((0, 0), (0, max(GRAPH_DIMENSIONS - embedding.shape[1], 0))))
    return Clustering(labels, product(attention, leading), attention, found.rounds)
