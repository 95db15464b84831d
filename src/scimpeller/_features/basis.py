"""Principal components of log counts, as far as they stand above sampling noise."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scimpeller._features.directions import (
    column_squares,
    coordinates,
    directions_above_noise,
    leading_directions,
    rows_a_block,
)
from scimpeller._features.log_counts import depth_weights, log_scaled, poisson_moments
from scimpeller._matrix.operations import with_data
from scimpeller._runtime.products import product
from scimpeller._runtime.workers import in_rows

# A cell counts by its depth, up to this many typical ones: shallow cells are noisy, but a few must not decide.
_MOST_WEIGHT = 2
# A gene seen in fewer cells is played down when genes are chosen, and scaled: its variance is mostly luck.
_CELLS_TO_CHOOSE = 20
_CELLS_TO_SCALE = 10
# No gene is taken to be explained better than this, or it would outweigh all others.
_LEAST_UNEXPLAINED = 0.02
_TREND_DEGREE = 6  # of the polynomial in depth


@dataclass(frozen=True)
class Basis:
    """Maps counts to components: first the cells' own, then those of spatially smoothed counts."""

    genes: np.ndarray
    loadings: np.ndarray  # genes x components
    n_own: int
    typical_depth: float
    baseline: np.ndarray  # depths x genes: the mean log count of a cell with the average profile

    def project(self, counts: sparse.csc_array, depth: np.ndarray) -> np.ndarray:
        """Components of the cells in `counts`, whose columns are `genes`."""
        logged, on_grid = log_scaled(counts, depth, self.typical_depth), depth_weights(depth / self.typical_depth)
        if len(missing := np.flatnonzero(np.isnan(logged.data))):  # not measured is average, not zero
            gene = np.searchsorted(logged.indptr, missing, side="right") - 1
            logged.data[missing] = self.baseline[on_grid.indices[2 * logged.indices[missing]], gene]
        return product(logged, self.loadings) - product(on_grid, self.baseline @ self.loadings)


@dataclass(frozen=True)
class _LogCounts:
    """Log counts, and what they would be if every cell had the average profile."""

    values: sparse.csc_array  # cells x genes
    weight: np.ndarray  # of each cell
    on_grid: sparse.csr_array  # cells x depths
    baseline: np.ndarray  # depths x genes
    variance: np.ndarray  # of each gene, about the baseline
    noise: np.ndarray  # each gene's variance from sampling alone
    n_detected: np.ndarray  # each gene's cells


def fit_basis(
    counts: sparse.csc_array,
    depth: np.ndarray,
    candidates: np.ndarray,
    spatial: sparse.csr_array | None,
    n_genes: int,
    n_components: int | None,
    rng: np.random.Generator,
) -> Basis:
    """Fit on the `n_genes` most variable `candidates`; `n_components=None` takes the cells' own that beat noise."""
    typical_depth = float(np.median(depth[depth > 0]))
    logged = _log_counts(counts, depth, typical_depth)
    genes = _most_variable(logged, candidates, n_genes)
    residuals, scale, noise_share = _standardised_residuals(logged, genes)
    own, *smoothed = _directions(residuals, _depth_trend(depth, logged.weight), spatial, n_components, rng)
    weight = scale / _unexplained(residuals, own, noise_share)
    loadings = np.hstack([own, *smoothed]) * weight[:, None].astype(np.float32)
    return Basis(genes, loadings, own.shape[1], typical_depth, logged.baseline[:, genes])


def _log_counts(counts: sparse.csc_array, depth: np.ndarray, typical_depth: float) -> _LogCounts:
    weight = np.minimum(depth / typical_depth, _MOST_WEIGHT).astype(np.float32)
    weight /= weight.mean()
    values, on_grid = log_scaled(counts, depth, typical_depth), depth_weights(depth / typical_depth)
    mean, noise = poisson_moments(counts.sum(0, dtype=float) / depth.sum(dtype=float) * typical_depth)
    at_depth = on_grid.T @ weight / len(weight)

    observed_mean = values.T @ weight / len(weight)
    variance = with_data(values, values.data**2).T @ weight / len(weight) - observed_mean**2
    from_depth = at_depth @ mean**2 - (at_depth @ mean) ** 2
    baseline = (mean + (observed_mean - at_depth @ mean)).astype(np.float32)
    return _LogCounts(
        values,
        weight,
        on_grid,
        baseline,
        np.maximum(variance - from_depth, 0),
        at_depth @ noise,
        np.diff(counts.indptr),
    )


def _most_variable(logged: _LogCounts, candidates: np.ndarray, n_genes: int) -> np.ndarray:
    """The genes with the largest (variance / noise - 1) * sqrt(cells), which is their excess in standard errors."""
    n_detected, excess = logged.n_detected, logged.variance / np.maximum(logged.noise, 1e-12) - 1
    excess = excess * np.minimum(n_detected / _CELLS_TO_CHOOSE, 1) * np.sqrt(n_detected)
    candidates = candidates[n_detected[candidates] > 0]
    return np.sort(candidates[np.argsort(-excess[candidates], kind="stable")[:n_genes]])


def _standardised_residuals(logged: _LogCounts, genes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cells x genes (value - baseline) * sqrt(weight) * scale; that scale; and each gene's share of noise."""
    values, baseline, root = logged.values[:, genes].tocsr(), logged.baseline[:, genes], np.sqrt(logged.weight)

    def weighted(rows: slice) -> np.ndarray:
        return (values[rows].toarray() - product(logged.on_grid[rows], baseline)) * root[rows, None]

    residuals = in_rows(weighted, len(root), rows_a_block(len(genes)))
    variance = column_squares(lambda rows: residuals[rows], residuals.shape) / len(root)
    variance = np.maximum(variance, logged.noise[genes])
    scale = (np.minimum(logged.n_detected[genes] / _CELLS_TO_SCALE, 1) / np.sqrt(variance)).astype(np.float32)
    residuals *= scale
    return residuals, scale, logged.noise[genes] / variance


def _depth_trend(depth: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Cells x orthonormal polynomials in the rank of depth."""
    ranks = np.searchsorted(np.sort(depth), depth) * (2 / len(depth)) - 1
    return np.linalg.qr(np.polynomial.chebyshev.chebvander(ranks, _TREND_DEGREE) * np.sqrt(weight)[:, None])[0]


def _directions(
    residuals: np.ndarray,
    trend: np.ndarray,
    spatial: sparse.csr_array | None,
    n_components: int | None,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Genes x directions of the cells' own residuals, and in tissue of their local means."""
    flipped = rng.integers(2, size=residuals.shape, dtype=bool).view(np.int8)
    block = rows_a_block(residuals.shape[1])
    scrambled = in_rows(lambda rows: residuals[rows] * (1 - 2 * flipped[rows]), len(residuals), block)

    def find(graph: sparse.csr_array | None, rng: np.random.Generator) -> np.ndarray:
        if graph is None and n_components:
            return leading_directions(residuals, None, n_components, rng)[1]
        return directions_above_noise(residuals, scrambled, trend, graph, rng)

    graphs = [None] if spatial is None else [None, spatial]
    return list(map(find, graphs, rng.spawn(len(graphs))))


def _unexplained(residuals: np.ndarray, directions: np.ndarray, noise_share: np.ndarray) -> np.ndarray:
    """Each gene's variance outside the `directions`. As in factor analysis, a gene counts by its inverse."""
    explained = np.square(directions) @ np.square(coordinates(residuals, None, directions)).mean(0)
    return np.maximum(1 - explained, np.maximum(noise_share, _LEAST_UNEXPLAINED))
