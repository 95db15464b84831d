"""The covariance that genes owe to shared factors, with each gene's loadings drawn towards those of genes like it."""

import numpy as np
from scipy import linalg, special

from scimpeller._graphs.partition import centres
from scimpeller._questions.covariance import Covariance

_MOST_FACTORS = 60
_LEAST_GENES = 20  # fewer say too little about what loadings are usual
_STARTS = 4
_ROUNDS = 30
_AXIS_ROUNDS = 3  # more would turn a weak factor towards the noise


def shared_factors(covariance: Covariance) -> tuple[np.ndarray, np.ndarray]:
    """Genes x factors: the posterior means and variances of loadings L, for which L L' is the shared covariance."""
    loadings, noise = _principal_axes(covariance)
    if not loadings.shape[1]:
        return loadings, noise
    # A mixture's fit depends on its start, so several are averaged.
    rng = np.random.default_rng(0)
    mean, square = np.mean([_posterior_moments(loadings, noise, rng) for _ in range(_STARTS)], axis=0)
    return mean, np.maximum(square - mean**2, 0)


def _principal_axes(covariance: Covariance) -> tuple[np.ndarray, np.ndarray]:
    """Loadings by principal axis factoring, and their sampling variances.

    The factors are those whose eigenvalues pass (1 + sqrt(genes / cells))^2, the largest that noise gives. One more
    starts with the same loading on every gene: all shares fall together where other genes take more of a cell. That
    factor is always there, but is often too weak to pass.
    """
    n_genes, sd = len(covariance.observed), np.sqrt(covariance.observed)
    if n_genes < _LEAST_GENES:
        return np.empty((n_genes, 0)), np.empty((n_genes, 0))
    matrix = covariance.estimate / np.outer(sd, sd)
    reliable = np.diag(matrix).clip(0, 1)
    np.fill_diagonal(matrix, 1)
    most = min(_MOST_FACTORS, n_genes // 4)
    strength, axes = linalg.eigh(matrix, subset_by_index=[n_genes - most, n_genes - 1])
    axes = axes[:, strength > (1 + np.sqrt(n_genes / covariance.n_cells)) ** 2]
    axes = np.column_stack([axes, 1 / sd])
    common = reliable
    for _ in range(_AXIS_ROUNDS):
        # The diagonal holds only what the factors explain. Each round is one step of subspace iteration.
        np.fill_diagonal(matrix, common)
        axes = np.linalg.qr(matrix @ axes)[0]
        strength, turn = np.linalg.eigh(axes.T @ matrix @ axes)
        loadings = axes @ turn * np.sqrt(np.maximum(strength, 0))
        common = np.minimum(np.square(loadings).sum(1), 0.99)
    # The factors are themselves known only from noisy genes.
    noise = np.outer(1 - common, 1 + 1 / np.maximum(strength, 0.1)) / covariance.n_cells
    return loadings * sd[:, None], noise * covariance.observed[:, None]


def _posterior_moments(loadings: np.ndarray, noise: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The posterior means of L and L^2, under a mixture of Gaussians that EM fits to the noisy loadings."""
    precise = np.argsort(noise.sum(1))[: len(loadings) * 3 // 4]
    centre = centres(loadings[precise], round(len(loadings) ** 0.5), rng)
    spread = np.tile(loadings[precise].var(0), (len(centre), 1))
    weight = np.full(len(centre), 1 / len(centre))
    for _ in range(_ROUNDS):
        gap, total = loadings[:, None] - centre, noise[:, None] + spread  # genes x components x factors
        member = special.softmax(np.log(weight) - (gap**2 / total + np.log(total)).sum(2) / 2, axis=1)
        kept = spread / total
        mean, variance = centre + kept * gap, kept * noise[:, None]
        # Fisher scoring: plain EM takes hundreds of rounds to bring a spread to zero.
        precision = member[:, :, None] / total + 1e-30
        centre = (precision * loadings[:, None]).sum(0) / precision.sum(0)
        excess = (precision / total * (gap**2 - noise[:, None])).sum(0) / (precision / total).sum(0)
        spread, weight = np.maximum(excess, 1 / precision.sum(0).clip(1e-3)), member.mean(0) + 1e-9
    return np.einsum("gc,mgcf->mgf", member, np.array([mean, mean**2 + variance]))
