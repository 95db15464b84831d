"""Applying the default model to all cells. The steps are numbered as in docs/methods.md."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from scimpeller._features.feature_map import project_all
from scimpeller._features.sample import Cells
from scimpeller._gene_model.equivalent_depth import times_deeper
from scimpeller._gene_model.expression import Expression, normalise
from scimpeller._gene_model.refinement.rings import interleave, spatial_rings
from scimpeller._gene_model.scoring import Scores, score
from scimpeller._gene_model.shares import Shares, fit_shares
from scimpeller._gene_model.uncertainty import ErrorModel, calibrate
from scimpeller._graphs.adjacency import transitions
from scimpeller._matrix.data import Data
from scimpeller._matrix.split import TEST, Split
from scimpeller._pipeline.embedding import embeddings_to_store, graph_across_batches
from scimpeller._pipeline.model import FittedModel
from scimpeller._pipeline.outcome import Outcome
from scimpeller._runtime.products import product
from scimpeller._runtime.progress import stage


def predict(
    model: FittedModel,
    data: Data,
    cells: Cells,
    seed: int,
    device: Any,
    uncertainty: bool = False,
    unknown: np.ndarray | None = None,
) -> Outcome:
    """Genes that are `unknown` to the model keep their observed counts."""
    expression, scores, distances = predict_expression(model, data, cells, seed, device, uncertainty, unknown)
    shares = expression.shares
    rng, coefficients = np.random.default_rng(seed), model.genes.coefficients
    embedding, niche = embeddings_to_store(shares.embedding, coefficients, data.batch, data.spatial_graph, rng)
    notes = {
        "n_training_cells": int(cells.reference.sum()),
        "n_components": model.feature_map.basis.loadings.shape[1],
        "n_directions": embedding.shape[1] if coefficients.any() else 0,
    }
    distances = graph_across_batches(embedding, cells, model.feature_map.gene_graph, distances)
    deeper = times_deeper(data, seed, shares.molecules, scores)
    outcome = Outcome(expression, embedding, {}, distances, niche, shares.varies, scores, notes=notes)
    return replace(outcome, times_deeper=deeper, basis=model.feature_map.basis)


def predict_expression(
    model: FittedModel,
    data: Data,
    cells: Cells,
    seed: int,
    device: Any,
    uncertainty: bool = False,
    unknown: np.ndarray | None = None,
) -> tuple[Expression, Scores, sparse.csr_array | None]:
    """The expression, its scores, and the distances of the gene graph behind it."""
    split, spatial = Split(seed, data.has_counts), spatial_rings(data.spatial_graph, data.n_cells)
    raw = np.zeros(data.n_genes, np.float32) if unknown is None else unknown.astype(np.float32)
    with stage("Scoring"):
        held_out = shares_of_cells(
            replace(model, genes=model.held_out_genes), data, cells, spatial, raw, device, split
        )[0]
        scores, errors = _score(model, held_out, data, split, uncertainty)  # 7. score
        del held_out
    with stage("Predicting"):
        raw = np.maximum(raw, scores.fall_back)
        shares, distances = shares_of_cells(model, data, cells, spatial, raw, device)  # 8. predict
        expression = normalise(shares, data, scores.reliability, errors)  # 9. normalise
    return expression, scores, distances


def shares_of_cells(
    model: FittedModel,
    data: Data,
    cells: Cells,
    spatial: tuple[sparse.csr_array, sparse.csr_array],
    raw: np.ndarray,
    device: Any,
    without: Split | None = None,
) -> tuple[Shares, sparse.csr_array | None]:
    """From all molecules or `without` a split's test share; and the distances of the cells' gene graph."""
    components, depth = project_all(data, model.feature_map.basis, without)
    view, distances = model.feature_map.view(components, depth, cells)
    embedding, rings = model.encoder.embed(model.settings, view, device), interleave(view.gene_graph, *spatial)
    for _ in range(model.smoothing_steps):
        embedding = product(transitions(view.gene_graph), embedding)
    by_stratum = not model.smoothing_steps  # its steps would show as gaps in a smooth trajectory
    return fit_shares(model.genes, data, without, embedding, depth, rings, raw, device, by_stratum), distances


def _score(
    model: FittedModel, held_out: Shares, data: Data, split: Split, uncertainty: bool
) -> tuple[Scores, ErrorModel | None]:
    held_depth = split.depth(np.maximum(data.depth - held_out.depth, 0), TEST, data.depth)
    scores = score(held_out, data, split, held_depth, may_fall_back=not model.smoothing_steps)
    if not uncertainty:
        return scores, None
    errors = ErrorModel(model.encoder.noise, model.feature_map.basis.typical_depth)
    return scores, calibrate(errors, held_out, data, split, held_depth)
