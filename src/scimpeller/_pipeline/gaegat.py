"""scGAEGAT's stages on a bounded sample of cells, and their results carried to the rest."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse

from scimpeller._counts.basis import fit_basis
from scimpeller._counts.ltmg import fit_mixtures
from scimpeller._counts.matrix import measured
from scimpeller._counts.split import TEST, Split
from scimpeller._device.memory import device_of, fetch, put
from scimpeller._graphs.adjacency import from_table, transitions
from scimpeller._graphs.neighbors import nearest
from scimpeller._graphs.prune import prune
from scimpeller._models.encoder import torch_threads
from scimpeller._models.gaegat.autoencoder import Autoencoder, in_blocks, state_weights
from scimpeller._models.gaegat.genes import top_genes
from scimpeller._models.gaegat.imputation import cell_weights, fit_imputation
from scimpeller._models.gaegat.iteration import Structure, iterate
from scimpeller._models.gaegat.settings import Gaegat
from scimpeller._pipeline.data import Data
from scimpeller._pipeline.outcome import Clustering, Outcome
from scimpeller._pipeline.published import LinearOutput, log_values
from scimpeller._pipeline.sample import choose_cells
from scimpeller._pipeline.views import project_all
from scimpeller._runtime.products import product
from scimpeller._runtime.workers import n_threads

_MAX_CELLS = 4096


@dataclass(frozen=True)
class _Stages:
    rows: np.ndarray
    counts: sparse.csc_array
    genes: np.ndarray
    values: torch.Tensor
    weights: torch.Tensor
    structure: Structure


def cluster(data: Data, settings: Gaegat, seed: int, device: Any) -> tuple[Clustering, np.ndarray]:
    """The clusters, and the weight that eq. 11 and 12 give each cell, from all but the test molecules."""
    clustering = _for_all_cells(
        data, _run_stages(data, settings, seed, device, Split(seed, data.whole_entries)), settings, seed
    )
    # Eq. 12's weight grows with a cluster, and would drown rare types; here it counts a cluster's share of the cells.
    sizes, degree = np.bincount(clustering.labels), np.bincount(clustering.attention.indices, minlength=data.n_cells)
    weights = 1 + settings.gamma1 * degree / degree.mean() + settings.gamma2 * sizes[clustering.labels] / data.n_cells
    return clustering, (weights / weights.mean()).astype(np.float32)


def as_published(data: Data, settings: Gaegat, seed: int, device: Any) -> Outcome:
    rng, stages = np.random.default_rng(seed), _run_stages(data, settings, seed, device, None)
    by_cell = cell_weights(stages.structure.graph, stages.structure.labels, settings)
    with torch_threads(n_threads()):
        model, curve = fit_imputation(stages.values, stages.weights, by_cell, settings, rng)
    if data.counts.on_dask:  # its workers need not have the device
        model = model.cpu()
    hidden = np.concatenate(list(data.counts.by_cells(_hidden, model, stages.genes, data.log_factor)))

    # Genes outside the choice are regressed on the last hidden layer.
    seen = hidden[stages.rows].astype(float)
    centred, logged = seen - seen.mean(0), log_values(stages.counts, data.log_factor[stages.rows])
    gram = centred.T @ centred
    weight = np.linalg.solve(gram + (np.trace(gram) / len(gram) + 1e-6) * np.eye(len(gram)), (logged.T @ centred).T).T
    bias = logged.mean(0) - weight @ seen.mean(0)
    weight[stages.genes], bias[stages.genes] = fetch(model.output.weight), fetch(model.output.bias + model.mean)

    clustering = _for_all_cells(data, stages, settings, seed)
    output = LinearOutput(hidden, weight.astype(np.float32), bias.astype(np.float32), data, device)
    return Outcome(output, clustering.embedding, curve, clustering=clustering)


def _run_stages(data: Data, settings: Gaegat, seed: int, device: Any, without: Split | None) -> _Stages:
    rows = np.flatnonzero(choose_cells(data, seed, _MAX_CELLS).reference)
    if settings.n_clusters is not None and settings.n_clusters > len(rows):
        raise ValueError(f"n_clusters={settings.n_clusters} is more than the {len(rows)} cells that are clustered.")
    counts, factor = measured(data.counts.rows(rows)), data.log_factor[rows]
    if without is not None:
        # Normalised to a typical cell's total, whatever the input's scale: a larger one blows up single molecules.
        factor = (np.median(data.total[rows]) / data.total[rows]).astype(np.float32)
        if not without.whole_entries:
            counts = without.deal(counts, rows, np.arange(data.n_genes), (TEST, 1 - TEST))[1]
    logged = log_values(counts, factor)
    genes = top_genes(logged, np.flatnonzero(data.common), settings.n_top_genes)
    logged = logged[:, genes]
    values = put(logged.toarray(order="C"), device)
    states = put(fit_mixtures(logged).states(logged).toarray(order="C"), device)
    weights = state_weights(states, settings.alpha)
    with torch_threads(n_threads()):
        structure = iterate(values, weights, data.batch[rows], settings, np.random.default_rng(seed))
    return _Stages(rows, counts, genes, values, weights, structure)


def _for_all_cells(data: Data, stages: _Stages, settings: Gaegat, seed: int) -> Clustering:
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
        embedding, labels = (
            product(to_sample, embedding),
            product(to_sample, np.eye(labels.max() + 1)[labels]).argmax(1),
        )
    return Clustering(labels, embedding, found.graph_encoder.attention(latent, graph), found.rounds)


def _hidden(
    block: sparse.csc_array, cells: slice, model: Autoencoder, genes: np.ndarray, log_factor: np.ndarray
) -> np.ndarray:
    values = log_values(measured(block[:, genes]), log_factor[cells]).toarray(order="C")
    return in_blocks(model.hidden, values, device_of(model))
