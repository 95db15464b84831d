"""p-values for sums of products of residuals, which are far from normal in genes of few molecules."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

CALLED = 0.05  # the q-value up to which a gene or a pair counts as found
_LEAST_SKEW = 0.01  # below it, a gamma is as good as normal and slow to evaluate
_UNDERFLOW = 1e-290


@dataclass(frozen=True)
class Null:
    """The moments of a statistic of mean zero, where there is nothing to find."""

    variance: np.ndarray
    third: np.ndarray  # the third cumulant
    step: np.ndarray  # what one chance meeting of two molecules adds, where such meetings make up the statistic

    def log_upper_tail(self, statistic: np.ndarray) -> np.ndarray:
        """log P(X >= statistic) under a shifted gamma with these moments, less half a step for continuity."""
        sd = np.sqrt(np.maximum(self.variance, 1e-60))
        shape = 4 / np.maximum(self.third / sd**3, _LEAST_SKEW) ** 2
        at = np.maximum(shape + np.sqrt(shape) * (statistic - self.step / 2) / sd, 0)
        tail = special.gammaincc(shape, at)
        log_tail = np.log(np.maximum(tail, _UNDERFLOW))
        # Strong genes are still ranked, by the first term of the tail's continued fraction.
        far = tail < _UNDERFLOW
        a, x = shape[far], at[far]
        log_tail[far] = a * np.log(x) - x - special.gammaln(a) - np.log(x - a + 1)
        return np.where(self.variance > 0, log_tail, 0)

    def two_sided(self, statistic: np.ndarray) -> np.ndarray:
        """Twice the smaller tail. The lower is taken as normal, since a gamma's ends where the statistic's does not."""
        lower = special.ndtr(statistic / np.sqrt(np.maximum(self.variance, 1e-60)))
        smaller = np.minimum(np.exp(self.log_upper_tail(statistic)), lower)
        return np.where(self.variance > 0, np.minimum(2 * smaller, 1), 1)


def q_values(p_values: np.ndarray) -> np.ndarray:
    """Benjamini-Hochberg over the p-values that are not NaN."""
    out, tested = np.full(len(p_values), np.nan), ~np.isnan(p_values)
    out[tested] = stats.false_discovery_control(p_values[tested])
    return out
