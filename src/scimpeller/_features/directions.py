"""The leading directions of a dense matrix, as far as they stand above noise."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from scimpeller._graphs.adjacency import local_mean
from scimpeller._runtime.products import product
from scimpeller._runtime.workers import in_rows, run, spans, summed

# A direction must have this many times the power of the first one in pure noise.
_MARGIN = 1.1
# More than these add time and no accuracy.
_MOST_OWN = 40
_MOST_SPATIAL = 16
# A cell's total is a noisy measure of its depth, so even a pure trend with depth leaves a little beyond it. That is
# at most this many times the noise in any direction, and this part of the power above noise.
_SLIGHT = 2.5
_SMALL_PART = 0.15
_ITERATIONS = 4


def directions_above_noise(
    matrix: np.ndarray,
    scrambled: np.ndarray,
    trend: np.ndarray,
    spatial: sparse.csr_array | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """Genes x directions of the cells x genes `matrix`, or with a `spatial` graph of its local means.

    `scrambled` is `matrix` with random signs, which keep each entry's size and nothing else, and so show how far
    noise reaches. There are no directions unless one holds more than the orthonormal `trend` with depth.
    """
    mean, most = (None, _MOST_OWN) if spatial is None else (local_mean(spatial), _MOST_SPATIAL)
    if mean is not None:
        trend = np.linalg.qr(product(mean, trend))[0]

    def spectrum(matrix: np.ndarray, k: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        squares = column_squares(
            lambda rows: matrix[rows] if mean is None else product(mean[rows], matrix), matrix.shape
        )
        return *leading_directions(matrix, mean, k, rng), np.maximum(squares, 1e-20)

    (power, directions, squares), (noise, _, noise_squares) = run(
        spectrum, (matrix, scrambled), (most, 8), rng.spawn(2)
    )
    # The noise that is left for a direction falls with what the directions before it took: from all genes, and from
    # its own. Otherwise, beside well explained genes, the noise of flat ones would pass for directions.
    taken = np.square(directions) * power
    left = squares[:, None] - np.cumsum(taken, axis=1) + taken
    of_all, of_its_own = (
        left.sum(0) / noise_squares.sum(),
        (np.square(directions) * left).sum(0) / (noise_squares @ np.square(directions)),
    )
    edge = _MARGIN * noise[0] * np.clip(np.maximum(of_all, of_its_own), 0.05, 1)
    n_real = np.cumprod(power > edge).sum()
    power, directions, edge = power[:n_real], directions[:, :n_real], edge[:n_real]

    in_trend = np.square(trend.T @ coordinates(matrix, mean, directions)).sum(0)
    beyond_trend = np.maximum((power - in_trend) / edge - 1, 0)
    only_depth = beyond_trend.max(initial=0) < _SLIGHT and beyond_trend.sum() < _SMALL_PART * (power / edge - 1).sum()
    return directions[:, :0] if only_depth else directions


def leading_directions(
    matrix: np.ndarray, mean: sparse.csr_array | None, k: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Top squared singular values and right singular vectors of `matrix` or `mean @ matrix`, by subspace iteration."""
    vectors = rng.standard_normal((matrix.shape[1], min(k + 8, *matrix.shape)), dtype=np.float32)

    def back(scores: np.ndarray) -> np.ndarray:
        scores = scores if mean is None else product(mean.T, scores)
        return summed(lambda rows: scores[rows].T @ matrix[rows], spans(len(matrix), rows_a_block(matrix.shape[1]))).T

    for _ in range(_ITERATIONS):
        vectors = np.linalg.qr(back(coordinates(matrix, mean, vectors)))[0]
    scores = coordinates(matrix, mean, vectors).astype(float)
    power, rotation = np.linalg.eigh(scores.T @ scores)
    return power[::-1][:k], (vectors @ rotation[:, ::-1][:, :k]).astype(np.float32)


def coordinates(matrix: np.ndarray, mean: sparse.csr_array | None, vectors: np.ndarray) -> np.ndarray:
    scores = in_rows(lambda rows: matrix[rows] @ vectors, len(matrix), rows_a_block(matrix.shape[1]))
    return scores if mean is None else product(mean, scores)


def column_squares(rows_of: Callable[[slice], np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Each column's sum of squares, of a matrix that is made a block at a time."""
    blocks = spans(shape[0], rows_a_block(shape[1]))
    return summed(lambda rows: np.einsum("ij,ij->j", part := rows_of(rows), part).astype(float), blocks)


def rows_a_block(n_columns: int) -> int:
    return 2**19 // n_columns + 1
