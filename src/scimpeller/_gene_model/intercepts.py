"""Each gene's level in each group of cells."""

import numpy as np
from scipy import special

from scimpeller._gene_model.false_discoveries import discoveries

# The shapes of the gamma prior that are tried.
_STRENGTHS = 4.0 ** np.arange(-1, 8)
# Under a prior up to this strength, levels differ between groups by 6% or more.
_LOOSE = 256
# A gene's deviance for each group is shrunk towards 1 as if by so many groups, and must pass the margin.
_PRIOR_GROUPS = 8
_MARGIN = 1.2
_FDR = 0.01  # of a gene's own test for a difference between groups


def fit_factors(observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Groups x genes factors that bring `expected` totals towards `observed` ones.

    A group's factor has a gamma prior around the gene's, as tight as the genes together and this gene suggest. So a
    weak gene does not differ between groups by chance, and one that a group did not measure takes the others' level.
    With shape k, that is (observed + k) / (expected + k), averaged over k's posterior.
    A gene has just one level unless its own totals differ, or it most likely varies as the other genes do.
    """
    pooled = np.maximum(observed.sum(0), 0.1) / np.maximum(expected.sum(0), 1e-30)
    pooled[expected.sum(0) == 0] = 1e-12
    if len(observed) == 1:
        return pooled[None]
    mean, seen = expected * pooled + 1e-12, observed > 0
    values, which = np.unique(observed[seen], return_inverse=True)
    gene, fit = np.nonzero(seen)[1], np.empty((len(_STRENGTHS), len(pooled)))
    for row, k in zip(fit, _STRENGTHS):
        by_value = special.gammaln(values + k) - special.gammaln(k) - values * np.log(k)
        row[:] = np.bincount(gene, by_value[which], len(pooled)) - ((observed + k) * np.log1p(mean / k)).sum(0)
    likelihood, popularity = special.softmax(fit, axis=0), np.where(_STRENGTHS <= _LOOSE, 0.1, 1)[:, None]
    for _ in range(50):
        belief = popularity * likelihood
        belief /= belief.sum(0)
        popularity = belief.mean(1, keepdims=True) + 1e-6
    relative = sum(weight * (observed + k) / (mean + k) for weight, k in zip(belief, _STRENGTHS))
    deviance = 2 * special.xlogy(observed, observed / mean).sum(0)
    p_values = special.chdtrc(np.maximum((expected > 0).sum(0) - 1, 1), np.maximum(deviance, 0))
    differs = discoveries(p_values, _FDR) | (belief[_STRENGTHS <= _LOOSE].sum(0) > 0.5)
    return pooled * np.where(differs, relative, 1)


def local_factors(observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Groups x genes factors for genes that depart from their regression in groups of like cells.

    Each group moves towards its observed total by a share that grows with the gene's deviance over all groups, and is
    zero where that is what sampling gives. So a gene that is off in a group does not leak into it from its neighbours.
    The share is 1 - (margin / mean deviance)^2.
    """
    ratio, counted = np.divide(observed, expected, out=np.ones(observed.shape), where=expected > 1e-6), expected > 0.5
    deviance = 2 * (special.xlogy(observed, ratio) - observed + expected)
    excess = ((deviance * counted).sum(0) + _PRIOR_GROUPS) / (counted.sum(0) + _PRIOR_GROUPS) / _MARGIN
    return 1 + np.clip(1 - 1 / excess**2, 0, 0.97) * (ratio - 1)
