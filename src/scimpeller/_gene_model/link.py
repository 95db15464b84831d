"""A bend in each gene's response. A log-linear rate cannot both switch off in some cells and level off in others.

The log rate is `s + bend * min(s - knot, 0)` for the regression's score `s`, so it never falls as the score rises.
"""

from typing import Any

import numpy as np
from scipy import sparse

from scimpeller._features.folds import HeldOutCounts
from scimpeller._runtime.jit import kernel
from scimpeller._runtime.products import plain
from scimpeller._runtime.workers import run, spans

_BINS = 48  # of the score
_KNOT_QUANTILE = 0.25  # the share of a gene's molecules that lies below its knot
# The slopes on both sides of the knot have a normal prior around 1, and stay in this range.
_PRIOR_SD = 0.3
_SLOPES = (0.4, 4.0)
# A bend shows in molecules * |coefficients|^4 / dispersion; below this it could not be told from noise.
_LEAST_EVIDENCE = 10
# Both keep float32 from overflowing or reaching zero.
LOG_RATE_LIMIT = np.float32(40)
SHARE_RANGE = (1e-18, 4.0)


def bent_rates(scores: np.ndarray, bend: np.ndarray, knot: np.ndarray) -> np.ndarray:
    """The rates, up to an intercept, in place of `scores`: cells x genes, or folds x genes x cells."""
    if scores.ndim == 2:
        _bend_columns(scores, bend, knot)
    else:
        for fold in scores:
            _bend_rows(fold, bend, knot)
    return np.exp(scores, out=scores)


@kernel
def _bent(score: Any, bend: Any, knot: Any) -> Any:
    return min(max(score + bend * min(score - knot, np.float32(0)), -LOG_RATE_LIMIT), LOG_RATE_LIMIT)


@kernel
def _bend_columns(scores: np.ndarray, bend: np.ndarray, knot: np.ndarray) -> None:
    for cell in range(len(scores)):
        for gene in range(len(bend)):
            scores[cell, gene] = _bent(scores[cell, gene], bend[gene], knot[gene])


@kernel
def _bend_rows(scores: np.ndarray, bend: np.ndarray, knot: np.ndarray) -> None:
    for gene in range(len(bend)):
        own_bend, own_knot = bend[gene], knot[gene]
        for cell in range(scores.shape[1]):
            scores[gene, cell] = _bent(scores[gene, cell], own_bend, own_knot)


def fit_bends(
    folds: HeldOutCounts,
    embedding: np.ndarray,
    missing: sparse.csc_array,
    coefficients: np.ndarray,
    dispersion: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each gene's factor for its coefficients, and then its bend and knot.

    `embedding` is folds x cells x directions.
    """
    out = np.zeros((3, len(coefficients)), dtype=np.float32)
    out[0] = 1
    genes = np.flatnonzero(folds.totals.sum(0) * np.square(coefficients).sum(1) ** 2 > _LEAST_EVIDENCE * dispersion)
    columns = np.ascontiguousarray(embedding.transpose(0, 2, 1))

    def on_panel(span: slice) -> None:
        panel = genes[span]
        scores = coefficients[panel] @ columns
        low = scores.min((0, 2))
        width = (scores.max((0, 2)) - low) / _BINS * np.float32(1.0001) + np.float32(1e-6)
        table = np.zeros((3, len(panel), folds.n_batches, _BINS))
        gaps = plain(missing[:, panel])
        for fold_scores, counts, depth in zip(scores, folds.counts, folds.depth):
            _tabulate(fold_scores, low, width, *plain(counts[:, panel]), *gaps[:2], depth, folds.batch, table)
        out[:, panel] = _fit(table[0], table[1], table[2], dispersion[panel])

    run(on_panel, spans(len(genes), 32))
    return out[0], out[1], out[2]


def _fit(molecules: np.ndarray, depth: np.ndarray, score_sum: np.ndarray, dispersion: np.ndarray) -> list[np.ndarray]:
    """Newton steps for the slopes above and below the knot, on genes x batches x bins of the score."""
    depth = np.maximum(depth, 1e-30)
    score, pooled = score_sum / depth, np.cumsum(molecules.sum(1), axis=1)
    at = (pooled >= _KNOT_QUANTILE * pooled[:, -1:]).argmax(1)
    knot = (score_sum.sum(1) / depth.sum(1))[np.arange(len(at)), at]
    shifted = np.where(depth > 1e-6, score - knot[:, None, None], 0)
    parts = np.stack([np.maximum(shifted, 0), np.minimum(shifted, 0)], axis=-1)
    total, precision = molecules.sum(2, keepdims=True), dispersion / _PRIOR_SD**2
    slopes = np.ones((len(knot), 2))
    for _ in range(6):
        share = depth * np.exp(np.clip(np.einsum("gbki,gi->gbk", parts, slopes), -60, 60))
        share /= share.sum(2, keepdims=True)
        centred = parts - np.einsum("gbk,gbki->gbi", share, parts)[:, :, None]
        gradient = np.einsum("gbk,gbki->gi", molecules, centred) - precision[:, None] * (slopes - 1)
        information = np.einsum("gbki,gbkj->gij", (total * share)[..., None] * centred, centred)
        step = np.linalg.solve(information + precision[:, None, None] * np.eye(2), gradient[..., None])[..., 0]
        slopes = np.clip(slopes + np.clip(step, -0.3, 0.7), *_SLOPES)
    return [slopes[:, 0], slopes[:, 1] / slopes[:, 0] - 1, knot * slopes[:, 0]]


@kernel
def _tabulate(
    scores: np.ndarray,
    low: np.ndarray,
    width: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    gap_indptr: np.ndarray,
    gap_indices: np.ndarray,
    depth: np.ndarray,
    batch: np.ndarray,
    table: np.ndarray,
) -> None:
    """Add each bin's molecules, measured depth and depth-weighted score."""
    for gene in range(len(scores)):
        gap, per_width = gap_indptr[gene], 1 / width[gene]
        for cell in range(len(depth)):
            if gap < gap_indptr[gene + 1] and gap_indices[gap] == cell:
                gap += 1
                continue
            place = int((scores[gene, cell] - low[gene]) * per_width)
            table[1, gene, batch[cell], place] += depth[cell]
            table[2, gene, batch[cell], place] += depth[cell] * scores[gene, cell]
        for entry in range(indptr[gene], indptr[gene + 1]):
            cell = indices[entry]
            table[0, gene, batch[cell], int((scores[gene, cell] - low[gene]) * per_width)] += data[entry]
