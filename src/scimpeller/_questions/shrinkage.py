"""From noisy covariances to correlations, by empirical Bayes.

Dividing a covariance by two true variances is unbiased, but a weak gene's true variance is a small difference of large
numbers, and the ratio is then mostly noise. So the covariance of genes g and h is modelled as

    L_g . L_h + e_gh sqrt(V_g V_h),    V_g = |L_g|^2 + u_g

with loadings L on shared factors, each gene's own variance u, and each pair's own correlation e. The priors of all
three are fitted to the genes at hand. A pair with clear evidence keeps its value.
"""

import numpy as np
from scipy import special

from scimpeller._questions.covariance import Covariance
from scimpeller._questions.modules import shared_factors
from scimpeller._runtime.workers import in_rows

_PAIR_SDS = np.array([0.002, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64])
_PAIRS_TO_FIT = 50_000
_ROUNDS = 100


def correlations(covariance: Covariance) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's posterior mean and standard deviation, in the order of `np.triu_indices`."""
    loadings, doubt = shared_factors(covariance)
    variance, relative_error = _true_variances(covariance, (loadings**2 + doubt).sum(1))
    first, second = upper = np.triu_indices(len(variance), 1)
    loadings, doubt = loadings / np.sqrt(variance)[:, None], doubt / variance[:, None]
    shared, shared_error = (loadings @ loadings.T)[upper], doubt @ (loadings**2 + doubt / 2).T
    unit = np.sqrt(variance[first] * variance[second])
    direct = covariance.estimate[upper] / unit
    noise = np.minimum(covariance.error[upper] / unit**2, 1e6)
    own, error, kept = _own_correlations(direct - shared, noise).T

    found = np.clip(shared + own, -1, 1)
    error += (1 - kept) ** 2 * (shared_error + shared_error.T)[upper]
    error += found**2 * (relative_error[first] + relative_error[second]) / 4
    # Where the counts themselves agree closely, the errors of covariance and variances cancel.
    observed = covariance.estimate[upper] ** 2 / (covariance.observed[first] * covariance.observed[second])
    return found, np.minimum(np.sqrt(error) * (1 - observed).clip(0.01), 1)


def _true_variances(covariance: Covariance, shared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The posterior mean of each V, and its posterior variance over its square."""
    own, error = np.diag(covariance.estimate) - shared, np.diag(covariance.error)
    grid = np.geomspace(np.sqrt(error.min()) / 4, np.max(own.clip(0) + 2 * np.sqrt(error)), 60)
    # Each point of the grid stands for the stretch around it, which a strong gene's error is far smaller than.
    width = np.square(grid * np.log(grid[1] / grid[0]) / 2)
    member = _memberships(_log_normal(own[:, None] - grid, error[:, None] + width))
    kept = width / (width + error[:, None])
    means = np.maximum(grid + kept * (own[:, None] - grid), grid[0])
    mean = (member * means).sum(1)
    doubt = (member * (np.square(means - mean[:, None]) + kept * error[:, None])).sum(1)
    return shared + mean, doubt / (shared + mean) ** 2


def _own_correlations(estimate: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Pairs x 3: the posterior mean and variance of e, under a mixture of normals about zero; and the share kept."""

    def log_likelihood(pairs: slice) -> np.ndarray:
        return _log_normal(estimate[pairs, None], noise[pairs, None] + _PAIR_SDS**2)

    log_prior = np.log(_prior(log_likelihood(slice(0, None, len(estimate) // _PAIRS_TO_FIT + 1))))

    def posterior(pairs: slice) -> np.ndarray:
        member = special.softmax(log_likelihood(pairs) + log_prior, axis=1)
        shares = _PAIR_SDS**2 / (_PAIR_SDS**2 + noise[pairs, None])
        kept = (member * shares).sum(1)
        doubt = kept * noise[pairs] + estimate[pairs] ** 2 * np.maximum((member * shares**2).sum(1) - kept**2, 0)
        return np.column_stack([kept * estimate[pairs], doubt, kept])

    return in_rows(posterior, len(estimate))


def _log_normal(gap: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return -(gap**2 / variance + np.log(variance)) / 2


def _memberships(log_likelihood: np.ndarray) -> np.ndarray:
    return special.softmax(log_likelihood + np.log(_prior(log_likelihood)), axis=1)


def _prior(log_likelihood: np.ndarray) -> np.ndarray:
    """The weights of the components, by EM on items x components. Each starts with a share of one item more."""
    likelihood, (n_items, n_components) = special.softmax(log_likelihood, axis=1), log_likelihood.shape
    weights = np.full(n_components, 1 / n_components)
    for _ in range(_ROUNDS):
        weights = (weights * (1 / (likelihood @ weights) @ likelihood) + 1 / n_components) / (n_items + 1)
    return weights
