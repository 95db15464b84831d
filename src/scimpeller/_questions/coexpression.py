"""The steps from counts to gene-gene correlations."""

from dataclasses import dataclass, replace

import numpy as np

from scimpeller._matrix.data import Data
from scimpeller._questions.covariance import true_covariance
from scimpeller._questions.p_values import q_values
from scimpeller._questions.shrinkage import correlations
from scimpeller._questions.strata import crossed


@dataclass(frozen=True)
class Coexpression:
    """A value for each pair of genes, in the order of `np.triu_indices`. It is NaN where nothing can be said."""

    correlation: np.ndarray
    se: np.ndarray
    p: np.ndarray
    q: np.ndarray


def correlate(data: Data, genes: np.ndarray, group: np.ndarray) -> Coexpression:
    """The correlations of the true shares of `genes`, within each batch and `group`. A gene of -1 has no counts."""
    first, second = np.triu_indices(len(genes), 1)
    correlation, se, p = np.full((3, len(first)), np.nan)
    usable = genes >= 0
    if usable.sum() > 1:
        covariance = true_covariance(data, genes[usable], crossed(data.batch, group))
        p[usable[first] & usable[second]] = covariance.p
        varies = np.isfinite(np.diag(covariance.error))
        usable[usable] = varies
    if usable.sum() > 1:
        both = np.ix_(varies, varies)
        covariance = replace(
            covariance,
            estimate=covariance.estimate[both],
            error=covariance.error[both],
            observed=covariance.observed[varies],
        )
        pairs = usable[first] & usable[second]
        correlation[pairs], se[pairs] = correlations(covariance)
    correlation[np.isnan(p)] = se[np.isnan(p)] = np.nan
    return Coexpression(correlation, se, p, q_values(p))
