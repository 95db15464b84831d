"""The correlation that a predicted gene would show with its log-normalised counts, if it were measured."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

# The slopes are shrunk towards equal ones as if by so many genes.
_PRIOR_GENES = 5.0


def clues(shares: np.ndarray, depth: np.ndarray, fit_in_reference: np.ndarray, typical_level: float) -> np.ndarray:
    """Genes x clues, each a guess at that correlation, from the predicted `shares` of some cells.

    One is the correlation in the reference. The others are what sampling noise would leave if the prediction were
    true: at its own level, and at that of a typical gene on the panel, since probes differ widely in efficiency.
    """
    at_typical_level = shares * (typical_level / np.maximum(shares.mean(0), 1e-20))
    return np.column_stack([fit_in_reference, _if_true(shares, depth), _if_true(at_typical_level, depth)])


def _if_true(shares: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """sqrt(signal / (signal + noise)) on the log scale, by the delta method."""
    typical = np.median(depth)
    normalised = shares * typical
    signal = np.log1p(normalised).var(0)
    noise = (normalised * (typical / np.maximum(depth, 1))[:, None] / np.square(1 + normalised)).mean(0)
    return np.sqrt(signal / np.maximum(signal + noise, 1e-30))


@dataclass(frozen=True)
class Trust:
    """A line in the clues."""

    slopes: np.ndarray
    intercept: float

    @classmethod
    def fit(cls, clues: np.ndarray, real: np.ndarray) -> "Trust":
        """To the left-out genes' `real` correlations. No slope is negative, so that a better clue never counts less."""
        mean, sd = clues.mean(0), clues.std(0) + 1e-3
        standard, n_clues = (clues - mean) / sd, clues.shape[1]
        usual = np.full(n_clues, real.std() / (n_clues + 1))
        design = np.vstack([standard, np.sqrt(_PRIOR_GENES) * np.eye(n_clues)])
        slopes = optimize.nnls(design, np.concatenate([real - real.mean(), np.sqrt(_PRIOR_GENES) * usual]))[0] / sd
        return cls(slopes, float(real.mean() - mean @ slopes))

    def expected_r(self, clues: np.ndarray) -> np.ndarray:
        return np.clip(clues @ self.slopes + self.intercept, 0, 1).astype(np.float32)
