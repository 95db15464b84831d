"""Tests for what a gene does alone: in single cells, or in patches of tissue."""

import numpy as np
from scipy import sparse, special

from scimpeller._counts.matrix import batch_sums, by_batch, with_data
from scimpeller._runtime.products import product

_LARGEST_P = 0.03


def flat_shares(counts: sparse.csc_array, depth: np.ndarray, batch: np.ndarray, n_batches: int) -> np.ndarray:
    """Batches x genes: molecules per unit of depth."""
    exposure = np.bincount(batch, depth, n_batches)
    return batch_sums(counts, batch, n_batches) / np.maximum(exposure, 1e-9)[:, None]


def pearson_dispersion(counts: sparse.csc_array, depth: np.ndarray, batch: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Each gene's squared residuals about the flat `share`, over what Poisson sampling would give."""
    by_depth = by_batch(depth, batch, len(share)).astype(float)
    squares = with_data(counts, counts.data.astype(float) ** 2).sum(0) - 2 * (share.T * (counts.T @ by_depth)).sum(1)
    squares += np.square(by_depth).sum(0) @ share**2
    return squares / np.maximum(by_depth.sum(0) @ share, 1e-9)


def overdispersion_p_values(
    counts: sparse.csc_array, depth: np.ndarray, batch: np.ndarray, share: np.ndarray
) -> np.ndarray:
    """A score test of Poisson against bursts, on `(y - e)^2 - y` summed over cells, shallow ones weighing more.

    A gamma with the statistic's first three moments keeps the test valid for weak genes. In those it counts pairs of
    molecules in one cell, so half a pair is taken off, as in any continuity correction.
    """
    depth, values = depth.astype(float), counts.data.astype(float)
    weight = 1 / (depth + 0.2 * np.median(depth) + 1e-9)

    def summed(power_of_e: int, power_of_weight: int) -> np.ndarray:
        return np.bincount(batch, depth**power_of_e * weight**power_of_weight, len(share)) @ share**power_of_e

    excess = with_data(counts, values * (values - 1)).T @ weight + summed(2, 1)
    excess -= 2 * (share.T * (counts.T @ by_batch(depth * weight, batch, len(share)))).sum(1)
    variance, skew = np.maximum(2 * summed(2, 2), 1e-30), np.maximum(4 * summed(2, 3) + 8 * summed(3, 3), 1e-40)
    excess -= summed(2, 3) / np.maximum(summed(2, 2), 1e-300)
    shape, scale = 4 * variance**3 / skew**2, skew / (2 * variance)
    return np.where(share.any(0), special.gammaincc(shape, np.maximum(excess / scale + shape, 0)), 1)


def patch_p_values(
    counts: sparse.csc_array, depth: np.ndarray, batch: np.ndarray, share: np.ndarray, spatial: sparse.csr_array
) -> np.ndarray:
    """Whether residuals agree between spatial neighbours.

    Scaling by the products' own size allows any dispersion. A gene of a few molecules needs Poisson's variance too.
    """
    expected = depth[:, None] * share.astype(np.float32)[batch]
    residual = counts.toarray(order="C") - expected
    residual /= np.sqrt(np.maximum(depth, 1))[:, None]
    agreement = np.einsum("ij,ij->j", residual, product(spatial, residual))
    residual *= residual
    variance = 2 * np.einsum("ij,ij->j", residual, product(spatial, residual))
    poisson = 2 * np.bincount(batch, np.diff(spatial.indptr), len(share)) @ share**2
    variance = np.maximum(variance, poisson)
    return special.ndtr(-agreement / np.sqrt(np.maximum(variance, 1e-30)))


def combined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Fisher's combination of two p-values."""
    both = np.maximum(first * second, 1e-300)
    return both * (1 - np.log(both))


def discoveries(p_values: np.ndarray, rate: float) -> np.ndarray:
    """Benjamini-Hochberg at false discovery `rate`, with Storey's estimate of the share of true nulls.

    Where most genes have signal, that alone would let most signal-free ones pass too, so p is capped as well.
    """
    ranked = np.sort(p_values)
    n_null = min(2 * ((ranked > 0.5).sum() + 1), len(ranked))
    passing = ranked[ranked <= np.minimum(rate * np.arange(1, len(ranked) + 1) / n_null, _LARGEST_P)]
    return p_values <= passing.max(initial=-1)
