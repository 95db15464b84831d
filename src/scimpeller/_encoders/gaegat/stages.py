"""The paper's stages on a bounded sample of cells, and their results carried to the rest."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse

from scimpeller._encoders.gaegat.autoencoder import state_weights
from scimpeller._encoders.gaegat.clustering import Clustering
from scimpeller._encoders.gaegat.genes import top_genes
from scimpeller._encoders.gaegat.iteration import Structure, iterate
from scimpeller._encoders.gaegat.ltmg import fit_mixtures
from scimpeller._encoders.gaegat.settings import Gaegat
from scimpeller._features.basis import fit_basis
from scimpeller._features.feature_map import project_all
from scimpeller._features.log_counts import log_values
from scimpeller._features.sample import choose_cells
from scimpeller._graphs.adjacency import from_table, majority, transitions
from scimpeller._graphs.neighbors import nearest
from scimpeller._graphs.prune import prune
from scimpeller._matrix.data import Data
from scimpeller._matrix.operations import measured
from scimpeller._runtime.devices import put, torch_threads
from scimpeller._runtime.products import product
from scimpeller._runtime.workers import n_threads

_MAX_CELLS = 4096  # in the rounds, to bound their time and memory


@dataclass(frozen=True)
class Stages:
    rows: np.ndarray
    counts: sparse.csc_array
    genes: np.ndarray
    values: torch.Tensor
    weights: torch.Tensor
    structure: Structure


def run_stages(data: Data, settings: Gaegat, seed: int, device: Any) -> Stages:
    rows = np.flatnonzero(choose_cells(data, seed, _MAX_CELLS).reference)
    if settings.n_clusters is not None and settings.n_clusters > len(rows):
        raise ValueError(f"n_clusters={settings.n_clusters} is more than the {len(rows)} cells that are clustered.")
    counts, factor = measured(data.counts.rows(rows)), data.log_factor[rows]
    logged = log_values(counts, factor)
    genes = top_genes(logged, np.flatnonzero(data.common), settings.n_top_genes)
    logged = logged[:, genes]
    values = put(logged.toarray(order="C"), device)
    states = put(fit_mixtures(logged).states(logged).toarray(order="C"), device)
    weights = state_weights(states, settings.alpha)
    with torch_threads(n_threads()):
        structure = iterate(values, weights, data.batch[rows], settings, np.random.default_rng(seed))
    return Stages(rows, counts, genes, values, weights, structure)


def clusters_of_all_cells(data: Data, stages: Stages, settings: Gaegat, seed: int) -> Clustering:
    """A cell outside the sample takes its nearest sampled cells as neighbours, their mean and their majority."""
    found, rows = stages.structure, stages.rows
    graph, latent, embedding, labels = found.graph, found.latent, found.embedding, found.labels
    if len(rows) < data.n_cells:
        depth, rng = stages.counts @ data.common.astype(np.float32), np.random.default_rng(seed)
        basis = fit_basis(stages.counts, depth, stages.genes, None, len(stages.genes), 30, rng)
        index = prune(*nearest(project_all(data, basis)[0], settings.n_neighbors, rows))
        index[rows] = -1
        edges = graph.tocoo()
        outside = from_table(index)
        graph = outside + sparse.csr_array((edges.data, (rows[edges.row], rows[edges.col])), shape=outside.shape)
        to_sample = transitions(outside)[:, rows]
        latent = product(to_sample, latent)
        embedding, labels = product(to_sample, embedding), majority(to_sample, labels)
    return Clustering(labels, embedding, found.graph_encoder.attention(latent, graph), found.rounds)
