"""The gene head's prior, fitted across genes: coefficients are N(0, size * covariance), with a size for each gene."""

from dataclasses import dataclass

import numpy as np

_SIZES = 10.0 ** np.arange(-3, 3.1, 0.5)
_N_STEPS = 8


@dataclass(frozen=True)
class Prior:
    axes: np.ndarray  # directions x directions: the covariance's eigenvectors
    variance: np.ndarray  # along each of those
    size: np.ndarray  # of each gene

    def precision(self, dispersion: np.ndarray) -> np.ndarray:
        """Genes x axes, against a Poisson likelihood that overstates a gene's evidence by its `dispersion`."""
        return (dispersion / self.size)[:, None] / self.variance


def fit_prior(sums: np.ndarray, total: np.ndarray, dispersion: np.ndarray) -> Prior:
    """By EM over a grid of sizes.

    `sums` (genes x directions) is a white, centred embedding summed over each gene's `total` molecules. Near zero,
    `sums / total` is the coefficients plus noise of variance `dispersion / total`.
    """
    total = np.maximum(total, 1)
    estimate, noise = sums / total[:, None], dispersion / total
    n_genes, n_dims = estimate.shape
    unit = estimate / np.sqrt(np.square(estimate).sum(1) + n_dims * noise)[:, None]
    covariance, popularity = unit.T @ unit / n_genes, np.full(len(_SIZES), 1 / len(_SIZES))
    sizes = _SIZES.astype(np.float32)[:, None, None]
    for _ in range(_N_STEPS):
        variance, directions = np.linalg.eigh(covariance)
        variance = np.maximum(variance, 1e-8)
        rotated = (estimate @ directions).astype(np.float32)
        marginal = sizes * variance.astype(np.float32) + noise.astype(np.float32)[:, None]
        fit = np.log(popularity)[:, None] - (np.log(marginal) + rotated**2 / marginal).sum(2) / 2
        belief = np.exp(fit - fit.max(0))
        belief /= belief.sum(0)
        popularity = belief.mean(1) + 1e-4
        # A fixed-point step, much quicker than EM's own: genes count by how much they say of each direction.
        trust = np.einsum("sg,sgd->gd", belief.astype(np.float32), sizes / marginal)
        pull = np.einsum("sg,sgd->gd", belief.astype(np.float32), np.sqrt(sizes) / marginal) * rotated
        step = variance / np.sqrt(variance * trust.sum(0))
        covariance = (
            directions @ (np.outer(step, step) * (pull.T @ pull) + np.diag(variance / (1 + n_genes))) @ directions.T
        )
    return Prior(directions, variance, np.exp(np.log(_SIZES) @ belief))
