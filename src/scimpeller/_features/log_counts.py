"""Log-normalised counts, and what Poisson sampling alone makes of them at each depth."""

import numpy as np
from scipy import sparse, special

from scimpeller._matrix.operations import with_data

# The grid of depths, relative to a typical cell's, on which that is tabulated.
_DEPTHS = 2.0 ** np.arange(-8, 8.1, 0.5)
# Above this rate, the delta method replaces the sum over counts.
_LARGE_RATE = 20


def log_scaled(counts: sparse.csc_array, depth: np.ndarray, total: float) -> sparse.csc_array:
    """`log1p` of counts normalised to `total`."""
    factor = (total / np.where(depth > 0, depth, 1)).astype(np.float32)
    return log_values(counts, factor)


def depth_weights(relative_depth: np.ndarray) -> sparse.csr_array:
    """Cells x `_DEPTHS` weights of linear interpolation in log depth."""
    place = np.interp(np.log(np.maximum(relative_depth, _DEPTHS[0])), np.log(_DEPTHS), np.arange(len(_DEPTHS)))
    below = np.minimum(place.astype(np.int32), len(_DEPTHS) - 2)
    weights = np.column_stack([below + 1 - place, place - below]).astype(np.float32)
    return sparse.csr_array(
        (weights.ravel(), (below[:, None] + np.arange(2)).ravel(), 2 * np.arange(len(place) + 1)),
        shape=(len(place), len(_DEPTHS)),
    )


def log_values(counts: sparse.csc_array, log_factor: np.ndarray) -> sparse.csc_array:
    return with_data(counts, np.log1p(counts.data * log_factor[counts.indices]))


def poisson_moments(level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Depths x genes mean and variance of log1p(y / depth) for y ~ Poisson(depth * level)."""
    levels = np.geomspace(1e-6, 1e7, 160)
    depth, rate = _DEPTHS[:, None], _DEPTHS[:, None] * levels
    count = np.arange(48)[:, None, None]
    chance, value = np.exp(count * np.log(rate) - rate - special.gammaln(count + 1)), np.log1p(count / depth)
    exact_mean, delta_variance = (chance * value).sum(0), rate / (depth + rate) ** 2
    mean = np.where(rate < _LARGE_RATE, exact_mean, np.log1p(levels) - delta_variance / 2)
    variance = np.where(rate < _LARGE_RATE, (chance * value**2).sum(0) - exact_mean**2, delta_variance)

    def at_level(table: np.ndarray) -> np.ndarray:
        log_level = np.log(np.maximum(level, levels[0]))
        return np.exp([np.interp(log_level, np.log(levels), np.log(row)) for row in table])

    return at_level(mean), at_level(variance)
