"""Mixtures of Gaussians that share one covariance, fitted by EM.

EM finds only the optimum nearest its start. So a fit starts with too many components, and merges them two at a time.
Points are held as dimensions x cells, and memberships as components x cells, since sums over cells are then fastest.
"""

from dataclasses import dataclass

import numpy as np

from scimpeller._graphs.partition import centres, closest

_RIDGE = 1e-3  # of the total variance; it keeps the covariance invertible
_TOLERANCE = 1e-4
_ROUNDS_BETWEEN_MERGES, _MOST_ROUNDS = 5, 100
_LEAST_LOG = -30  # anything smaller would give denormal numbers, which are slow


@dataclass(frozen=True)
class Mixture:
    weights: np.ndarray
    means: np.ndarray  # components x dimensions
    covariance: np.ndarray

    def memberships(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each component's share of each point x; and log of the sum of weight * exp(m' C^-1 (x - m / 2))."""
        slopes = np.linalg.solve(self.covariance, self.means.T).T
        offsets = np.log(self.weights) - (slopes * self.means).sum(1) / 2
        logits = slopes.astype(np.float32) @ points + offsets[:, None].astype(np.float32)
        top = logits.max(0)
        shares = np.exp(np.maximum(logits - top, _LEAST_LOG))
        total = shares.sum(0)
        return shares / total, top + np.log(total)


@dataclass(frozen=True)
class Fit:
    mixture: Mixture
    gain: float  # in log likelihood a point, over a single Gaussian


class Sample:
    """The points that mixtures are fitted to, given as cells x dimensions."""

    def __init__(self, points: np.ndarray) -> None:
        self._original, self._centre = points, points.mean(0, dtype=float)
        variance, axes = np.linalg.eigh(np.atleast_2d(np.cov(points.T, bias=True)))
        varies = variance > 1e-8 * variance[-1]
        self._whitening = axes[:, varies] / np.sqrt(variance[varies])
        self.points = self.whitened(points)

    def whitened(self, points: np.ndarray) -> np.ndarray:
        """Dimensions x cells, in the axes in which the sample has mean zero and the identity for its covariance."""
        return np.ascontiguousarray(((points - self._centre) @ self._whitening).T, dtype=np.float32)

    def merging_fits(self, n_components: int, rng: np.random.Generator) -> list[Fit]:
        """Rough fits with 1, 2, ... components, up to `n_components` if there are so many distinct points."""
        # k-means starts in the original axes, where the large directions are the informative ones.
        label = closest(self._original, centres(self._original, n_components, rng))
        fits = [self._improve(self._estimate(label == np.unique(label)[:, None]), _ROUNDS_BETWEEN_MERGES)]
        while len(fits[0].mixture.weights) > 1:
            fits.insert(0, self._improve(self._merged(fits[0].mixture), _ROUNDS_BETWEEN_MERGES))
        return fits

    def converged(self, fit: Fit) -> Fit:
        return self._improve(fit.mixture, _MOST_ROUNDS)

    def _improve(self, mixture: Mixture, n_rounds: int) -> Fit:
        fit = Fit(mixture, -np.inf)
        for _ in range(n_rounds):
            memberships, log_sums = mixture.memberships(self.points)
            # The terms that all components share, for points whose covariance is the identity.
            variances = np.linalg.eigvalsh(mixture.covariance)
            shared = (1 - np.log(variances) - 1 / variances).sum() / 2
            before, fit = fit, Fit(mixture, log_sums.mean(dtype=float) + shared)
            if fit.gain - before.gain < _TOLERANCE:
                break
            mixture = self._estimate(memberships)
        return fit

    def _estimate(self, memberships: np.ndarray) -> Mixture:
        """The M step. The covariance within components is the total, which is the identity, less that between them."""
        n_dimensions, n_points = self.points.shape
        sizes = memberships.sum(1, dtype=float) + 1e-6
        weights, means = sizes / n_points, memberships @ self.points.T / sizes[:, None]
        return Mixture(weights, means, (1 + _RIDGE) * np.eye(n_dimensions) - (means.T * weights) @ means)

    def _merged(self, mixture: Mixture) -> Mixture:
        """With the two components joined that widen the covariance least: Ward's rule, in its metric."""
        products = mixture.means @ np.linalg.solve(mixture.covariance, mixture.means.T)
        squared_distance = np.add.outer(np.diag(products), np.diag(products)) - 2 * products
        cost = squared_distance / np.add.outer(1 / mixture.weights, 1 / mixture.weights)
        np.fill_diagonal(cost, np.inf)
        kept, dropped = np.unravel_index(cost.argmin(), cost.shape)
        memberships = mixture.memberships(self.points)[0]
        memberships[kept] += memberships[dropped]
        return self._estimate(np.delete(memberships, dropped, axis=0))
