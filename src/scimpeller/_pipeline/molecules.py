"""The default objective from end to end: fit or reuse a model, score it, and make it ready to predict."""

from dataclasses import replace
from typing import Any

import numpy as np

from scimpeller._counts.split import Split
from scimpeller._models.encoder import Encoder
from scimpeller._pipeline.data import Data
from scimpeller._pipeline.embedding import graph_across_batches, presentable
from scimpeller._pipeline.fit import Trained
from scimpeller._pipeline.outcome import Outcome
from scimpeller._pipeline.predict import apply, normalise
from scimpeller._pipeline.sample import Cells
from scimpeller._pipeline.score import score
from scimpeller._pipeline.survey import Survey
from scimpeller._pipeline.uncertainty import calibrate


def put_to_use(
    trained: Trained,
    encoder: Encoder,
    data: Data,
    cells: Cells,
    surveys: list[Survey],
    seed: int,
    device: Any,
    uncertainty: bool = False,
    unknown: np.ndarray | None = None,
) -> Outcome:
    """`surveys` are used up, to free their memory. Genes that are `unknown` to the model keep their observed counts."""
    model, split = trained.model, Split(seed, data.whole_entries)
    raw = np.zeros(data.n_genes, np.float32) if unknown is None else unknown.astype(np.float32)
    held_out = apply(replace(model, genes=trained.held_out_genes), encoder, data, surveys.pop(), raw, device)
    scores = score(held_out, data, split, raw == 0)
    spread = calibrate(model, held_out, data, split) if uncertainty else None
    del held_out

    applied = apply(model, encoder, data, surveys.pop(), np.maximum(raw, scores.fall_back), device)
    predictor = replace(normalise(applied, data, scores.reliability), spread=spread)
    rng = np.random.default_rng(seed)
    embedding, niche = presentable(
        applied.rates.embedding, model.genes.coefficients, data.batch, data.spatial_graph, rng
    )
    distances = graph_across_batches(embedding, cells, model.lens.gene_graph, applied.distances)
    notes = {
        "n_training_cells": int(cells.reference.sum()),
        "n_components": model.lens.basis.loadings.shape[1],
        "n_directions": embedding.shape[1] if model.genes.coefficients.any() else 0,
    }
    return Outcome(predictor, embedding, trained.curve, distances, niche, predictor.signal, scores, notes=notes)
