"""From predicted roots to shares. The nearest reference cells give each gene its level and its contrast."""

import numpy as np

# The factors that are tried for the roots' contrast, which the ridge penalty has lowered.
_STRETCHES = np.array([0.7, 1.0, 1.3, 1.7, 2.2], dtype=np.float32)
# The part of a gene's level that every cell gets, so that no molecule is called impossible.
_BACKGROUND = 0.02


def to_shares(roots: np.ndarray, depth: np.ndarray, level: np.ndarray) -> np.ndarray:
    """max(root, 0)^2, scaled so that its mean over the molecules is `level`. A gene without positive roots is flat."""
    shares = np.square(np.maximum(roots, 0))
    mean = depth @ shares / depth.sum()
    shares *= np.divide(1 - _BACKGROUND, mean, out=np.zeros_like(mean), where=mean > 0) * level
    shares += np.where(mean > 0, np.float32(_BACKGROUND), 1) * level
    return shares


def match_contrast(
    features: np.ndarray, depth: np.ndarray, coefficients: np.ndarray, target: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The `coefficients`, stretched about each gene's mean to fit the cells x genes `target` shares; and the levels.

    The fit is the Poisson likelihood of the molecules that the target expects.
    """
    roots, molecules = features @ coefficients, target * depth[:, None]
    mean, ones = depth @ roots / depth.sum(), np.ones(roots.shape[1], dtype=np.float32)
    fits = [
        (molecules * np.log(to_shares(mean + factor * (roots - mean), depth, ones))).sum(0) for factor in _STRETCHES
    ]
    stretch = _STRETCHES[np.argmax(fits, axis=0)]
    stretched = coefficients * stretch
    stretched[-1] += (1 - stretch) * mean  # the last feature is 1
    return stretched, (molecules.sum(0) / depth.sum()).astype(np.float32)
