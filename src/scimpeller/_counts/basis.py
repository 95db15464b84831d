"""Principal components of log counts, as far as they stand above sampling noise."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse, special

from scimpeller._counts.matrix import with_data
from scimpeller._graphs.adjacency import transitions
from scimpeller._runtime.products import product
from scimpeller._runtime.workers import in_rows, run, spans, summed

_DEPTHS = 2.0 ** np.arange(-8, 8.1, 0.5)
_MARGIN, _MAX_OWN, _MAX_SPATIAL = 1.1, 40, 16
_SLIGHT, _SMALL_PART, _ITERATIONS = 2.5, 0.15, 4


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
        logged, on_grid = log_scaled(counts, depth, self.typical_depth), _depth_weights(depth / self.typical_depth)
        if len(missing := np.flatnonzero(np.isnan(logged.data))):  # not measured is average, not zero
            gene = np.searchsorted(logged.indptr, missing, side="right") - 1
            logged.data[missing] = self.baseline[on_grid.indices[2 * logged.indices[missing]], gene]
        return product(logged, self.loadings) - product(on_grid, self.baseline @ self.loadings)


def log_scaled(counts: sparse.csc_array, depth: np.ndarray, total: float) -> sparse.csc_array:
    """`log1p` of counts normalised to `total`."""
    factor = (total / np.where(depth > 0, depth, 1)).astype(np.float32)
    return with_data(counts, np.log1p(counts.data * factor[counts.indices]))


def smooth(spatial: sparse.csr_array, values: np.ndarray, n_steps: int = 1) -> np.ndarray:
    """The mean of a cell's values and those around it, taken `n_steps` times."""
    mean = _local_mean(spatial)
    for _ in range(n_steps):
        values = product(mean, values)
    return values


def _local_mean(spatial: sparse.csr_array) -> sparse.csr_array:
    return transitions(spatial + sparse.eye_array(spatial.shape[0], dtype=np.float32, format="csr"))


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
    typical = float(np.median(depth[depth > 0]))
    share = counts.sum(0, dtype=float) / depth.sum(dtype=float)
    # Shallow cells are noisy; deep ones are capped so that a few cannot decide the basis.
    weight = np.minimum(depth / typical, 2).astype(np.float32)
    weight /= weight.mean()
    logged, on_grid = log_scaled(counts, depth, typical), _depth_weights(depth / typical)
    mean, noise = _poisson_moments(share * typical)
    at_depth = on_grid.T @ weight / len(weight)
    noise = at_depth @ noise
    first = logged.T @ weight / len(weight)
    variance = with_data(logged, logged.data**2).T @ weight / len(weight) - first**2
    variance = np.maximum(variance - (at_depth @ mean**2 - (at_depth @ mean) ** 2), 0)
    detected = np.diff(counts.indptr)
    # Variance beyond noise, in standard errors. That of a gene seen in a few cells is mostly luck.
    excess = (variance / np.maximum(noise, 1e-12) - 1) * np.minimum(detected / 20, 1) * np.sqrt(detected)
    candidates = candidates[detected[candidates] > 0]
    genes = np.sort(candidates[np.argsort(-excess[candidates], kind="stable")[:n_genes]])

    offset = (first - at_depth @ mean)[genes]
    baseline, logged, root = (mean[:, genes] + offset).astype(np.float32), logged[:, genes].tocsr(), np.sqrt(weight)
    n_cells, block = len(depth), _block(len(genes))
    residual = in_rows(
        lambda rows: (logged[rows].toarray() - product(on_grid[rows], baseline)) * root[rows, None], n_cells, block
    )
    total = np.maximum(_squares(lambda rows: residual[rows], residual.shape) / n_cells, noise[genes])
    scale = (np.minimum(detected[genes] / 10, 1) / np.sqrt(total)).astype(np.float32)
    signs = rng.integers(2, size=residual.shape, dtype=bool)

    def scale_and_scramble(rows: slice) -> np.ndarray:
        residual[rows] *= scale
        return residual[rows] * (1 - 2 * signs[rows].view(np.int8))

    scrambled = in_rows(scale_and_scramble, n_cells, block)
    trend = np.linalg.qr(np.polynomial.chebyshev.chebvander(_ranks(depth), 6) * root[:, None])[0]
    graphs = [None] if spatial is None else [None, spatial]
    found = run(partial(_components, residual, scrambled, trend, n_components), graphs, rng.spawn(len(graphs)))
    # As in factor analysis, a gene counts by the inverse of what the components leave unexplained.
    explained = np.square(found[0]) @ np.square(_scores(residual, None, found[0])).mean(0)
    unexplained = np.maximum(1 - explained, np.maximum(noise[genes] / total, 0.02))
    loadings = np.hstack(found) * (scale / unexplained)[:, None].astype(np.float32)
    return Basis(genes, loadings, found[0].shape[1], typical, baseline)


def _components(
    residual: np.ndarray,
    scrambled: np.ndarray,
    trend: np.ndarray,
    n_components: int | None,
    spatial: sparse.csr_array | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """Leading directions. Random signs keep each entry's size and nothing else, so they show how far noise reaches.

    There are none unless one of them holds more than a `trend` with depth.
    """
    if spatial is None and n_components:
        return leading_directions(residual, None, n_components, rng)[1]
    mean, most = (None, _MAX_OWN) if spatial is None else (_local_mean(spatial), _MAX_SPATIAL)
    if mean is not None:
        trend = np.linalg.qr(product(mean, trend))[0]

    def spectrum(matrix: np.ndarray, k: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, float]:
        total = _squares(lambda rows: matrix[rows] if mean is None else product(mean[rows], matrix), matrix.shape)
        return *leading_directions(matrix, mean, k, rng), max(float(total.sum()), 1e-20)

    (power, directions, total), (noise, _, noise_total) = run(spectrum, (residual, scrambled), (most, 8), rng.spawn(2))
    edge = _MARGIN * noise[0] * np.clip((total - np.cumsum(power) + power) / noise_total, 0.05, 1)
    n_real = np.cumprod(power > edge).sum()
    power, directions, edge = power[:n_real], directions[:, :n_real], edge[:n_real]
    beyond = np.maximum((power - np.square(trend.T @ _scores(residual, mean, directions)).sum(0)) / edge - 1, 0)
    # A total is a noisy measure of depth, so even a pure trend leaves a little: that is both slight and a small part.
    only_depth = beyond.max(initial=0) < _SLIGHT and beyond.sum() < _SMALL_PART * (power / edge - 1).sum()
    return directions[:, :0] if only_depth else directions


def _ranks(values: np.ndarray) -> np.ndarray:
    """From -1 to 1."""
    return np.searchsorted(np.sort(values), values) * (2 / len(values)) - 1


def leading_directions(
    matrix: np.ndarray, mean: sparse.csr_array | None, k: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Top squared singular values and right singular vectors of `matrix` or `mean @ matrix`, by subspace iteration."""
    vectors = rng.standard_normal((matrix.shape[1], min(k + 8, *matrix.shape)), dtype=np.float32)

    def back(scores: np.ndarray) -> np.ndarray:
        scores = scores if mean is None else product(mean.T, scores)
        return summed(lambda rows: scores[rows].T @ matrix[rows], spans(len(matrix), _block(matrix.shape[1]))).T

    for _ in range(_ITERATIONS):
        vectors = np.linalg.qr(back(_scores(matrix, mean, vectors)))[0]
    scores = _scores(matrix, mean, vectors).astype(float)
    power, rotation = np.linalg.eigh(scores.T @ scores)
    return power[::-1][:k], (vectors @ rotation[:, ::-1][:, :k]).astype(np.float32)


def _scores(matrix: np.ndarray, mean: sparse.csr_array | None, vectors: np.ndarray) -> np.ndarray:
    scores = in_rows(lambda rows: matrix[rows] @ vectors, len(matrix), _block(matrix.shape[1]))
    return scores if mean is None else product(mean, scores)


def _squares(rows_of: Callable[[slice], np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Each column's sum of squares, of a matrix that is made a block at a time."""
    blocks = spans(shape[0], _block(shape[1]))
    return summed(lambda rows: np.einsum("ij,ij->j", part := rows_of(rows), part).astype(float), blocks)


def _block(n_columns: int) -> int:
    return 2**19 // n_columns + 1


def _depth_weights(relative_depth: np.ndarray) -> sparse.csr_array:
    """Cells x `_DEPTHS` weights of linear interpolation in log depth."""
    place = np.interp(np.log(np.maximum(relative_depth, _DEPTHS[0])), np.log(_DEPTHS), np.arange(len(_DEPTHS)))
    below = np.minimum(place.astype(np.int32), len(_DEPTHS) - 2)
    weights = np.column_stack([below + 1 - place, place - below]).astype(np.float32)
    return sparse.csr_array(
        (weights.ravel(), (below[:, None] + np.arange(2)).ravel(), 2 * np.arange(len(place) + 1)),
        shape=(len(place), len(_DEPTHS)),
    )


def _poisson_moments(level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Depths x genes mean and variance of the log-scaled count of a gene with `level` molecules in a typical cell."""
    levels = np.geomspace(1e-6, 1e7, 160)
    depth, rate = _DEPTHS[:, None], _DEPTHS[:, None] * levels
    k = np.arange(48)[:, None, None]
    chance, value = np.exp(k * np.log(rate) - rate - special.gammaln(k + 1)), np.log1p(k / depth)
    first, spread = (chance * value).sum(0), rate / (depth + rate) ** 2
    mean = np.where(rate < 20, first, np.log1p(levels) - spread / 2)
    variance = np.where(rate < 20, (chance * value**2).sum(0) - first**2, spread)
    at = np.log(np.maximum(level, levels[0]))
    mean, variance = (np.exp([np.interp(at, np.log(levels), np.log(row)) for row in t]) for t in (mean, variance))
    return mean, variance
