"""Everything that is fitted gene by gene, given the embedding."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from scimpeller._encoders.vetting import Embedding
from scimpeller._features.folds import Folds, total_of
from scimpeller._features.training_data import TrainingData
from scimpeller._gene_model.faint import burst_weights, is_faint
from scimpeller._gene_model.false_discoveries import combined, discoveries
from scimpeller._gene_model.link import fit_bends
from scimpeller._gene_model.model import GeneModel
from scimpeller._gene_model.prior import Prior, fit_prior
from scimpeller._gene_model.refinement.fit import fit_refinement
from scimpeller._gene_model.refinement.rings import ALIKE, AROUND, BURST, N_TERMS, NEAR, OWN
from scimpeller._gene_model.regression import fit_regression
from scimpeller._gene_model.signal_tests import (
    flat_shares,
    follows_p_values,
    overdispersion_p_values,
    patch_p_values,
    pearson_dispersion,
)
from scimpeller._runtime.progress import stage
from scimpeller._runtime.workers import run, spans

_FDR = 0.05
# Stricter, because a false patch is drawn as a picture and believed.
_PATCH_FDR = 0.01


@dataclass(frozen=True)
class _FlatFit:
    """The training molecules against one share for each gene in each batch."""

    counts: sparse.csc_array  # cells x genes, with gaps at their gene's mean
    share: np.ndarray  # batches x genes
    total: np.ndarray  # each gene's molecules
    dispersion: np.ndarray  # each gene's variance over Poisson's, at least 1


@dataclass(frozen=True)
class _Calls:
    """For each gene: whether it follows the embedding, forms patches of its own, and shows any signal."""

    follows: np.ndarray
    patchy: np.ndarray
    signal: np.ndarray


@stage("Fitting genes")
def fit_genes(
    training: TrainingData, embedding: Embedding, has_counts: bool, rng: np.random.Generator
) -> tuple[GeneModel, GeneModel, Embedding]:
    """The model without the molecules set aside, the model with them, and the embedding in the axes that both use."""
    parts, flat = training.parts, _fit_flat(training)
    prior = fit_prior(
        parts.filled_folds.sums(parts.filled_folds.centred(embedding.values[:-1])), flat.total, flat.dispersion
    )
    embedding = embedding.rotated(prior.axes.astype(np.float32))
    by_fold, precision = embedding.values[:-1], prior.precision(flat.dispersion)

    calls = _test_genes(training, flat, embedding, prior, rng)
    from_folds, from_all = _regress(parts, embedding.values, calls.follows, precision, rng)
    factor, bend, knot = fit_bends(parts.folds, by_fold, parts.missing, from_folds, flat.dispersion)
    variance = (1 / (flat.total[:, None] + precision / flat.dispersion[:, None])).astype(np.float32)
    faint = is_faint(parts.train) & calls.signal & ~calls.patchy & has_counts
    allowed = _allowed_terms(calls, in_tissue=training.sample.spatial_graph is not None) & ~faint[:, None]
    coefficients, no_weights = from_folds * factor[:, None], np.zeros(allowed.shape)
    unrefined = GeneModel(coefficients, bend, knot, no_weights, calls.signal, variance, faint)
    weights = fit_refinement(training, by_fold, unrefined, allowed, has_counts, rng)
    weights[faint, BURST] = burst_weights(parts.train[:, faint], parts.depth, coefficients[faint])
    held_out = replace(unrefined, weights=weights)
    return held_out, replace(held_out, coefficients=from_all * factor[:, None]), embedding


def _fit_flat(training: TrainingData) -> _FlatFit:
    parts, batch = training.parts, training.sample.batch
    counts = total_of(parts.filled_folds.counts) if parts.missing.nnz else parts.train
    share = flat_shares(counts, parts.depth, batch, parts.folds.n_batches)
    dispersion = np.maximum(pearson_dispersion(counts, parts.depth, batch, share), 1)
    return _FlatFit(counts, share, parts.train.sum(0, dtype=float), dispersion)


def _test_genes(
    training: TrainingData, flat: _FlatFit, embedding: Embedding, prior: Prior, rng: np.random.Generator
) -> _Calls:
    parts, follows = training.parts, np.zeros(len(flat.total), dtype=bool)
    p_any = overdispersion_p_values(flat.counts, parts.depth, training.sample.batch, flat.share)
    if embedding.is_real:
        signal_to_noise = np.median(prior.size * flat.total / flat.dispersion) * prior.variance
        strength = signal_to_noise / (1 + signal_to_noise)
        p_follows = follows_p_values(parts.filled_folds, flat.counts, embedding.values[:-1], strength, rng)
        follows, p_any = discoveries(p_follows, _FDR), combined(p_follows, p_any)
    patchy = _patchy(training, flat, np.flatnonzero(~follows))
    return _Calls(follows, patchy, follows | patchy | discoveries(p_any, _FDR))


def _patchy(training: TrainingData, flat: _FlatFit, genes: np.ndarray) -> np.ndarray:
    patchy, sample = np.zeros(len(flat.total), dtype=bool), training.sample

    def p_values(span: slice) -> np.ndarray:
        counts, share = flat.counts[:, genes[span]], flat.share[:, genes[span]]
        return patch_p_values(counts, training.parts.depth, sample.batch, share, sample.spatial_graph)

    if sample.spatial_graph is not None and len(genes):
        patchy[genes] = discoveries(np.concatenate(run(p_values, spans(len(genes), 64))), _PATCH_FDR)
    return patchy


def _regress(
    parts: Folds, embedding: np.ndarray, follows: np.ndarray, precision: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """2 x genes x directions: the coefficients from the folds, and from all molecules."""
    coefficients, genes = np.zeros((2, *precision.shape), dtype=np.float32), np.flatnonzero(follows)
    if len(genes):
        coefficients[:, genes] = fit_regression(
            parts.folds, parts.set_aside(), embedding, parts.missing, genes, precision[genes], rng
        )
    return coefficients


def _allowed_terms(calls: _Calls, in_tissue: bool) -> np.ndarray:
    """Genes x terms of the refinement: a gene borrows from neighbours only if a test says that they agree."""
    allowed = np.zeros((len(calls.signal), N_TERMS), dtype=bool)
    allowed[:, [OWN, BURST]] = calls.signal[:, None]
    allowed[:, ALIKE] = calls.follows
    allowed[:, [NEAR, AROUND]] = ((calls.follows | calls.patchy) & in_tissue)[:, None]
    return allowed
