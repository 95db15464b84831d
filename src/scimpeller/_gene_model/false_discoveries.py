"""From p-values to calls."""

import numpy as np

# Where most genes have signal, a false discovery rate alone would let most signal-free ones pass too.
_LARGEST_P = 0.025


def discoveries(p_values: np.ndarray, rate: float) -> np.ndarray:
    """Benjamini-Hochberg at false discovery `rate`, with Storey's estimate of the share of true nulls."""
    ranked = np.sort(p_values)
    n_null = min(2 * ((ranked > 0.5).sum() + 1), len(ranked))
    passing = ranked[ranked <= np.minimum(rate * np.arange(1, len(ranked) + 1) / n_null, _LARGEST_P)]
    return p_values <= passing.max(initial=-1)


def combined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Fisher's combination of two p-values: with q their product, q * (1 - log q)."""
    both = np.maximum(first * second, 1e-300)
    return both * (1 - np.log(both))


def tail_p_values(observed: np.ndarray, null: np.ndarray) -> np.ndarray:
    """The share of the `null` draws above each value; beyond their top 1%, from an exponential tail.

    Counting alone would put a floor under the p-values, which a few markers among thousands of genes cannot pass.
    """
    null = np.sort(null)
    p_values = (1 + len(null) - np.searchsorted(null, observed)) / (1 + len(null))
    tail = null[-max(len(null) // 100, 20) :]
    beyond = observed > tail[0]
    p_values[beyond] = len(tail) / len(null) * np.exp((tail[0] - observed[beyond]) / (tail.mean() - tail[0] + 1e-9))
    return p_values
