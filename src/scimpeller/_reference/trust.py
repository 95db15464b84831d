"""The correlation that a predicted gene would show with its log-normalised counts, if it were measured.

It is a line in three clues, fitted to the left-out genes: the gene's correlation in the reference; what sampling noise
would leave if its prediction were true; and the best correlation among left-out genes with a like prediction.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from scimpeller._graphs.neighbors import unit_rows

# The slopes are shrunk towards equal ones as if by so many genes.
_PRIOR_GENES = 5.0


@dataclass(frozen=True)
class Trust:
    depth: np.ndarray  # of the sampled cells
    patterns: np.ndarray  # left-out genes x cells: each one's prediction, centred, with its correlation as its length
    slopes: np.ndarray
    intercept: float

    def expected_r(self, shares: np.ndarray, fit_in_reference: np.ndarray) -> np.ndarray:
        """From the sampled cells x genes predicted `shares`."""
        likeness = _patterns(shares) @ self.patterns.T
        return self.from_clues(np.column_stack([fit_in_reference, _if_true(shares, self.depth), likeness.max(1)]))

    def from_clues(self, clues: np.ndarray) -> np.ndarray:
        return np.clip(clues @ self.slopes + self.intercept, 0, 1).astype(np.float32)


def fit_trust(
    shares: np.ndarray, depth: np.ndarray, fit_in_reference: np.ndarray, real: np.ndarray, predicted: np.ndarray
) -> tuple[Trust, np.ndarray]:
    """To the `real` correlations of the left-out genes that were `predicted`; and what it expects of each.

    No slope is negative, so that a better clue never counts less.
    """
    patterns = _patterns(shares)
    likeness = patterns @ patterns.T * real
    np.fill_diagonal(likeness, 0)
    clues = np.column_stack([fit_in_reference, _if_true(shares, depth), likeness.max(1)])
    known, target = (clues[predicted], real[predicted]) if predicted.any() else (clues, real)

    mean, sd, n_clues = known.mean(0), known.std(0) + 1e-3, clues.shape[1]
    usual = np.full(n_clues, target.std() / (n_clues + 1))
    design = np.vstack([(known - mean) / sd, np.sqrt(_PRIOR_GENES) * np.eye(n_clues)])
    slopes = optimize.nnls(design, np.concatenate([target - target.mean(), np.sqrt(_PRIOR_GENES) * usual]))[0] / sd
    trust = Trust(depth, patterns * real[:, None], slopes, float(target.mean() - mean @ slopes))
    return trust, trust.from_clues(clues) * predicted


def _patterns(shares: np.ndarray) -> np.ndarray:
    roots = np.sqrt(shares)
    return unit_rows((roots - roots.mean(0)).T)


def _if_true(shares: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """sqrt(signal / (signal + noise)) on the log scale, by the delta method."""
    typical = np.median(depth)
    normalised = shares * typical
    signal = np.log1p(normalised).var(0)
    noise = (normalised * (typical / np.maximum(depth, 1))[:, None] / np.square(1 + normalised)).mean(0)
    return np.sqrt(signal / np.maximum(signal + noise, 1e-30))
