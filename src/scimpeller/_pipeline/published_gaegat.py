"""scGAEGAT under its paper's objective. It is apart because torch-geometric takes seconds to import."""

from typing import Any

import numpy as np
from scipy import sparse

from scimpeller._encoders.gaegat.autoencoder import Autoencoder, in_blocks
from scimpeller._encoders.gaegat.imputation import cell_weights, fit_imputation
from scimpeller._encoders.gaegat.settings import Gaegat
from scimpeller._encoders.gaegat.stages import clusters_of_all_cells, run_stages
from scimpeller._features.log_counts import log_values
from scimpeller._matrix.data import Data
from scimpeller._matrix.operations import measured
from scimpeller._pipeline.outcome import Outcome
from scimpeller._pipeline.published import LinearOutput
from scimpeller._runtime.devices import device_of, fetch, torch_threads
from scimpeller._runtime.workers import n_threads


def published_gaegat(data: Data, settings: Gaegat, seed: int, device: Any) -> Outcome:
    rng, stages = np.random.default_rng(seed), run_stages(data, settings, seed, device)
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

    clustering = clusters_of_all_cells(data, stages, settings, seed)
    output = LinearOutput(hidden, weight.astype(np.float32), bias.astype(np.float32), data, device)
    return Outcome(output, clustering.embedding, curve, clustering=clustering)


def _hidden(
    block: sparse.csc_array, cells: slice, model: Autoencoder, genes: np.ndarray, log_factor: np.ndarray
) -> np.ndarray:
    values = log_values(measured(block[:, genes]), log_factor[cells]).toarray(order="C")
    return in_blocks(model.hidden, values, device_of(model))
