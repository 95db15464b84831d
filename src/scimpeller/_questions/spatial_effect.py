"""The share of a gene's true variance that nearby cells have in common.

A count y is Poisson around e * u, where e is its trend with depth and group, and u has mean 1. With r = y - e,

    Var(u) = sum (r^2 - y) / sum e^2,    Cov(u_i, u_j) over near pairs = r' K r / e' K e

Each cell's r and e are first divided by the root of its depth, so that a few deep cells do not decide.
"""

import numpy as np
from scipy import sparse

from scimpeller._matrix.blocks import Counts, gene_panels
from scimpeller._matrix.operations import measured
from scimpeller._questions.depth_trend import DepthTrend
from scimpeller._questions.pairs import Pairs, column_dots


def spatial_effects(
    counts: Counts, genes: np.ndarray, depth: np.ndarray, stratum: np.ndarray, near: list[Pairs], has_counts: bool
) -> np.ndarray:
    """From 0 to 1, for each of `genes`. Without counts, no sampling noise can be taken out of the variance."""
    trend, weight = DepthTrend.of(stratum, depth), (np.maximum(depth, 1e-3 * depth.mean()) ** -0.5).astype(np.float32)
    found = counts.by_genes(_effects, gene_panels(genes, counts.n_cells), trend, weight, near, has_counts)
    return np.concatenate([np.empty(0), *found])


def _effects(
    counts: sparse.csc_array,
    genes: np.ndarray,
    trend: DepthTrend,
    weight: np.ndarray,
    near: list[Pairs],
    has_counts: bool,
) -> np.ndarray:
    known, residuals = measured(counts), trend.residuals(counts)
    expected = known.toarray(order="C") - residuals
    residuals *= weight[:, None]
    expected *= weight[:, None]
    squares, scale = column_dots(residuals, residuals), column_dots(expected, expected)
    # Covariance falls with distance, so each distance gives a lower bound. The larger patches' are the less noisy.
    shared = [
        pairs.agreement(residuals, squares) / np.maximum(pairs.agreement(expected, scale), 1e-30) for pairs in near
    ]
    spatial, noise = np.max(shared, axis=0).clip(0), np.zeros(len(genes))
    if has_counts:
        # Given its depth a cell's count is binomial, and the lines have taken up a little of the noise.
        share = known.sum(0, dtype=float) / np.sum(weight**-2.0, dtype=float)
        left = 1 - 1 / trend.sizes[trend.stratum] - trend.position**2
        noise = (known.T @ (left * weight**2)) * np.maximum(1 - share, 0)
    return spatial / np.maximum(np.maximum((squares - noise) / scale, spatial), 1e-30)
