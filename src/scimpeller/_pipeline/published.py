"""The papers' objectives: a network's output is the log expression itself."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import sparse

from scimpeller._encoders.network import Encoder
from scimpeller._encoders.objectives import NonZeroSquares
from scimpeller._encoders.training import BATCH_SIZE, TrainingSet, train
from scimpeller._features.basis import fit_basis
from scimpeller._features.batch_mixing import mix_batches
from scimpeller._features.feature_map import View, fit_feature_map, project_all
from scimpeller._features.gene_graph import GeneGraph
from scimpeller._features.log_counts import log_values
from scimpeller._features.sample import choose_cells
from scimpeller._matrix.data import Data
from scimpeller._matrix.operations import measured
from scimpeller._matrix.split import Split
from scimpeller._pipeline.embedding import graph_across_batches
from scimpeller._pipeline.outcome import Outcome
from scimpeller._runtime.devices import Resident, fetch

_STOP = 0.03  # the share of entries that decides when to stop
_EPOCHS = 50
_STEPS = (300, 1500)  # the fewest and the most


class LinearOutput:
    """Expression from a last linear layer whose output is `log1p(counts * log_factor)`. `weight` is genes x units."""

    def __init__(self, hidden: np.ndarray, weight: np.ndarray, bias: np.ndarray, data: Data, device: Any) -> None:
        self.weight, self.bias = weight, bias
        self.by_cell = {"hidden": hidden, "factor": (data.step / data.log_factor).astype(np.float32)}
        self.resident = Resident(device, **self.by_cell)

    def of_genes(self, counts: sparse.csc_array, genes: np.ndarray) -> list[np.ndarray]:
        by_gene = self.weight[genes].T, self.bias[genes]
        return self.resident(partial(_counts, torch), *by_gene) or _counts(np, *by_gene, **self.by_cell)


def _counts(library: Any, weight: Any, bias: Any, *, hidden: Any, factor: Any) -> list[Any]:
    return [library.expm1((hidden @ weight + bias).clip(0, 40)) * factor[:, None]]


def published_impeller(data: Data, encoder: Encoder, gene_graph: GeneGraph, seed: int, device: Any) -> Outcome:
    """Impeller's eq. 7: reconstruct the non-zero training entries, and stop on a few that were held out."""
    cells = replace(choose_cells(data, seed), touching=None)  # the paper has no features of contact
    rng, rows, sample = np.random.default_rng(seed), np.flatnonzero(cells.reference), cells.sampled()
    counts, factor = measured(data.counts.rows(rows)), data.log_factor[rows]
    stop, seen = Split(seed, has_counts=False).deal(counts, rows, np.arange(data.n_genes), (_STOP, 1 - _STOP))
    depth = seen @ data.common.astype(np.float32)
    basis = fit_basis(
        seen, depth, np.flatnonzero(data.common), sample.spatial_graph, gene_graph.n_top_genes, gene_graph.n_pcs, rng
    )
    components = basis.project(seen[:, basis.genes], depth)
    feature_map = fit_feature_map(basis, components, depth, sample, gene_graph)

    def with_factor(view: View, factor: np.ndarray) -> View:
        return replace(view, features=np.column_stack([view.features, np.log(factor / np.median(data.log_factor))]))

    view = with_factor(feature_map.view(components, depth, sample)[0], factor)
    targets = log_values(seen, factor)
    network = encoder.network(view.features.shape[1], view.spatial_graph is not None).to(device)
    objective = NonZeroSquares(network.n_outputs, targets.sum(0) / np.maximum(np.diff(targets.indptr), 1)).to(device)
    examples = TrainingSet([view], targets.tocsr(), view, log_values(stop, factor).tocsr())
    n_steps = encoder.max_steps or int(np.clip(_EPOCHS * len(rows) / BATCH_SIZE, *_STEPS))
    curve = train(network, objective, examples, n_steps, encoder.learning_rate, rng)

    view, distances = feature_map.view(*project_all(data, basis), cells)
    hidden = network.embed(with_factor(view, data.log_factor))
    weight, bias = map(fetch, objective.decoder.parameters())
    notes = {"n_parameters": sum(p.numel() for module in (network, objective) for p in module.parameters())}
    output = LinearOutput(hidden, weight, bias, data, device)
    embedding = mix_batches(hidden - hidden.mean(0), data.batch, rng)
    return Outcome(output, embedding, curve, graph_across_batches(embedding, cells, gene_graph, distances), notes=notes)
