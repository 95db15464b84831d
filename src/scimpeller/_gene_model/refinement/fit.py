"""Fitting the refinement to the folds of the training sample."""

import numpy as np

from scimpeller._features.training_data import TrainingData
from scimpeller._gene_model.link import bent_rates
from scimpeller._gene_model.model import GeneModel
from scimpeller._gene_model.refinement.dropout import weights_without_counts
from scimpeller._gene_model.refinement.entries import Fold, SampledEntries, add_entries, empty_entries, entry_budget
from scimpeller._gene_model.refinement.rings import BURST, OWN, interleave, spatial_rings
from scimpeller._gene_model.refinement.weights import fit_weights
from scimpeller._matrix.operations import by_batch
from scimpeller._matrix.split import FOLD, TRAIN
from scimpeller._runtime.workers import run, spans


def fit_refinement(
    training: TrainingData,
    embedding: np.ndarray,
    head: GeneModel,
    allowed: np.ndarray,
    has_counts: bool,
    rng: np.random.Generator,
) -> np.ndarray:
    """Genes x terms weights, zero where not `allowed`. `embedding` is folds x cells x directions."""
    parts, sample, views = training.parts, training.sample, training.views[:-1]
    weights, genes = np.zeros(allowed.shape, dtype=np.float32), np.flatnonzero(allowed.any(1))
    if not len(genes):
        return weights
    near, around = spatial_rings(sample.spatial_graph, len(sample.batch))
    folds = [
        Fold(np.maximum(parts.depth - held, 0), held, interleave(view.gene_graph, near, around))
        for view, held in zip(views, parts.folds.depth)
    ]
    totals, seed = parts.folds.totals[:, genes], int(rng.integers(2**62))
    level = np.maximum(totals.sum(0), 1)
    budget, own = entry_budget(level), np.zeros(len(genes))
    exposure = np.stack([by_batch(fold.held_depth, sample.batch, len(totals)) for fold in folds])
    columns = np.ascontiguousarray(embedding.transpose(0, 2, 1))

    def entries_of(span: slice) -> SampledEntries:
        panel = genes[span]
        train, missing = parts.train[:, panel], parts.missing[:, panel]
        # folds x genes x cells
        shares = bent_rates(head.coefficients[panel] @ columns, head.bend[panel], head.knot[panel])
        if missing.nnz:
            shares *= missing.T.toarray() == 0
        expected = (shares @ exposure).sum(0)
        pooled = (level[span] / np.maximum(expected.sum(1), 1e-30))[:, None]
        factor = (pooled * (totals[:, span].T + 2) / (expected * pooled + 2)).astype(np.float32)
        shares *= factor if len(totals) == 1 else factor[:, sample.batch]
        if not has_counts:
            own[span] = weights_without_counts(train.T.toarray(), shares.mean(0) * parts.depth, TRAIN)
        entries = empty_entries(budget[span], shares.shape[0] * shares.shape[2])
        for number, (fold, counts) in enumerate(zip(folds, parts.folds.counts)):
            held, key = counts[:, panel], seed + len(folds) * span.start + number
            add_entries(entries, fold, shares[number], train, held, budget[span] / (3 * level[span]), key)
        return entries

    panels, free = run(entries_of, spans(len(genes), 64 if len(sample.batch) < 8000 else 16)), allowed[genes]
    if not has_counts:  # a held-out entry says nothing of how far to trust its own value
        free[:, [OWN, BURST]] = False
    weights[genes] = fit_weights(panels, free, level)
    weights[genes, OWN] += own
    # Bursts weigh against a cell's molecules, and a fold was predicted from only part of those.
    weights[:, BURST] /= TRAIN - FOLD
    return weights
