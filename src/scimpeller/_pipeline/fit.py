"""Fitting the default model: split, encode, vet, regress, refine."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from scimpeller._counts.basis import fit_basis
from scimpeller._counts.scores import Targets, vet, whitening
from scimpeller._counts.split import Split
from scimpeller._models.encoder import Encoder, View, weights_of
from scimpeller._models.objectives import Multinomial
from scimpeller._models.training import BATCH_SIZE, Lesson, train
from scimpeller._pipeline.data import Data, GeneGraph
from scimpeller._pipeline.folds import Folds, deal_sample
from scimpeller._pipeline.genes import fit_genes
from scimpeller._pipeline.model import Embedder, Fit, Genes
from scimpeller._pipeline.sample import Cells
from scimpeller._pipeline.views import Lens, fit_lens
from scimpeller._runtime.workers import begin, run

_DIRECTIONS, _DECODED_GENES, _STEPS = (32, 64), 500, (200, 1200)


@dataclass(frozen=True)
class Trained:
    model: Fit
    held_out_genes: Genes  # the gene head before it took in the molecules set aside, which is what they can score
    curve: dict[str, np.ndarray]


@dataclass(frozen=True)
class Study:
    """The training sample, seen through its lens: for each fold from the other folds, and last from all of them."""

    parts: Folds
    sample: Cells
    lens: Lens
    views: list[View]
    rng: np.random.Generator
    cell_weights: np.ndarray | None = None  # in the loss


def fit(data: Data, study: Study, encoder: Encoder, device: Any) -> Trained:
    parts, sample, lens, views, rng = study.parts, study.sample, study.lens, study.views, study.rng
    network = encoder.network(len(lens.scale), sample.spatial_graph is not None).to(device)
    pooling = _decoder_genes(parts, data.common, views[-1].features)
    targets = sparse.vstack(run(lambda fold: (fold @ pooling).tocsr(), parts.folds.counts), format="csr")
    total = targets.sum(0, dtype=float) + 0.5
    objective = Multinomial(network.n_outputs, np.log(total / total.sum())).to(device)
    lesson = Lesson(views[:-1], targets, views[-1], (parts.stop @ pooling).tocsr(), study.cell_weights)
    # More components above noise means more to learn.
    n_epochs = np.clip(lens.basis.n_own / 2, 3, 9)
    n_steps = encoder.max_steps or int(np.clip(n_epochs * targets.shape[0] / BATCH_SIZE, *_STEPS))
    curve = train(network, objective, lesson, n_steps, encoder.learning_rate, rng)

    hidden = np.stack(run(network.embed, views))
    mean, matrix = whitening(hidden[:-1], parts.folds.depth)
    white = np.stack(run(lambda view: (view - mean) @ matrix, hidden))
    rotation, recurs = vet(parts.filled(parts.folds), white[:-1], parts.filled(parts.test), white[-1:])
    # Depth alone is no reason for genes to follow each other.
    vetted = bool(recurs.any() and lens.basis.loadings.size)
    # Two directions always stay, so that there is an embedding to write; no gene follows them unless they recur.
    kept = (
        rotation[:, np.flatnonzero(recurs)[: np.clip(3 * lens.basis.n_own // 2, *_DIRECTIONS)]]
        if recurs.any()
        else rotation[:, :2]
    )
    embedding = white @ kept
    del hidden, white
    scored, genes, turn = fit_genes(parts, sample, views, embedding, vetted, data.whole_entries, rng)
    # The folds' views each leave one fold out, so their spread is a jackknife.
    spread = (embedding[:-1] @ turn).var(0) * (len(views) - 2)
    noise = np.average(spread, axis=0, weights=parts.depth).astype(np.float32)
    embedder = Embedder(weights_of(network), mean, matrix @ kept @ turn, noise)
    profile = (parts.train.sum(0, dtype=float) / parts.depth.sum(dtype=float)) * data.common
    return Trained(Fit(lens, embedder, genes, profile), scored, curve)


def look(data: Data, cells: Cells, gene_graph: GeneGraph, seed: int) -> Study:
    parts, sample = deal_sample(data, cells, Split(seed, data.whole_entries)), cells.sampled()
    candidates, rng = np.flatnonzero(data.common), np.random.default_rng(seed)
    basis = fit_basis(
        parts.train, parts.depth, candidates, sample.spatial_graph, gene_graph.n_top_genes, gene_graph.n_pcs, rng
    )
    inputs = parts.train[:, basis.genes] + parts.missing[:, basis.genes] * np.nan
    whole = basis.project(inputs, parts.depth)
    lens = fit_lens(basis, whole, parts.depth, sample, gene_graph)

    def without(fold: sparse.csc_array, held_depth: np.ndarray) -> View:
        depth = np.maximum(parts.depth - held_depth, 0)
        return lens.view(basis.project(inputs - fold[:, basis.genes], depth), depth, sample)[0]

    last = begin(lens.view, whole, parts.depth, sample)
    return Study(parts, sample, lens, [*run(without, parts.folds.counts, parts.folds.depth), last.result()[0]], rng)


def _decoder_genes(parts: Folds, common: np.ndarray, features: np.ndarray) -> sparse.csc_array:
    """Genes x outputs: the most informative genes have an output each, and the other common ones share the last."""
    whole = Targets([parts.train], parts.depth[None], parts.folds.batch, parts.folds.n_batches)
    mean, matrix = whitening(features[None], whole.depth)
    total = np.maximum(parts.train.sum(0), 1)
    explained = np.square(whole.sums(((features - mean) @ matrix)[None])).sum(1) / total
    # What the features explain, in nats: the chi-square overstates it for a marker of few cells.
    information = total * np.log1p(np.maximum(explained - features.shape[1], 0) / total)
    genes = np.flatnonzero(common)
    rank = np.argsort(np.argsort(-information[genes], kind="stable"))
    # A gene that the features do not clearly explain is left out, or the network would learn its noise by heart.
    n_clear = (explained[genes] > features.shape[1] + 5 * np.sqrt(2 * features.shape[1])).sum()
    column = np.minimum(rank, np.clip(n_clear, 1, _DECODED_GENES)).astype(np.int32)
    return sparse.csc_array(
        (np.ones(len(genes), np.float32), (genes.astype(np.int32), column)), shape=(len(common), column.max() + 1)
    )
