"""Whether a gene's residuals agree between nearby cells, at any distance.

The residuals r are those of the square roots of the counts, about their trend with depth within each group. For each
set of near pairs K the statistic is r' K r. Its null takes the cells as independent, each with the variance v and the
third moment m that the gene has in the cell's stratum:

    variance = 2 v' K v,    third cumulant = 4 m' K m + 8 sum_i v_i (K v)_i^2

So nothing is assumed of a gene's dispersion, nor of how depth lies in the tissue.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from scimpeller._gene_model.false_discoveries import tail_p_values
from scimpeller._matrix.blocks import Counts, gene_panels
from scimpeller._matrix.operations import batch_sums, unmeasured, with_data
from scimpeller._questions.depth_trend import DepthTrend
from scimpeller._questions.p_values import Null
from scimpeller._questions.pairs import Pairs
from scimpeller._questions.strata import membership
from scimpeller._runtime.products import product

_PROBES, _PROBES_AT_ONCE = 32, 16
_NULL_DRAWS = 50_000


@dataclass(frozen=True)
class Distance:
    """One set of near pairs, and what the null needs of it."""

    pairs: Pairs
    between: sparse.csr_array  # strata x strata: the number of pairs
    induced: np.ndarray  # of each stratum: minus the mean of r' K r at unit variance, which fitting its line causes
    kept: float  # the share of the statistic's variance that the lines leave


def spatial_p_values(counts: Counts, trend: DepthTrend, near: list[Pairs]) -> tuple[np.ndarray, np.ndarray]:
    """Each gene's evidence, -log10 of the harmonic mean of its p-values over the distances; and the p-value of that."""
    rng = np.random.default_rng(0)
    kept, correlation = _overlap(trend, near, rng)
    distances = [_distance(pairs, trend, share) for pairs, share in zip(near, kept)]
    panels = gene_panels(np.arange(counts.n_genes), counts.n_cells)
    centred, *moments = np.concatenate(list(counts.by_genes(_statistics, panels, trend, distances)), axis=2)
    evidence = _evidence(Null(*moments).log_upper_tail(centred))
    draws = rng.multivariate_normal(np.zeros(len(near)), correlation, _NULL_DRAWS, check_valid="ignore")
    return evidence, tail_p_values(evidence, _evidence(special.log_ndtr(draws.T)))


def _evidence(log_p: np.ndarray) -> np.ndarray:
    return (np.logaddexp.reduce(-log_p, axis=0) - np.log(len(log_p))) / np.log(10)


def _overlap(trend: DepthTrend, near: list[Pairs], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The share of each statistic's variance that the lines leave, and the statistics' correlations.

    With M the matrix that takes residuals, their covariances are 2 tr(M K M K'), estimated on random vectors.
    """
    basis = trend.basis()
    by_cells = basis.T.tocsr()

    def less_lines(values: np.ndarray) -> np.ndarray:
        return values - product(by_cells, product(basis, values))

    covariance, whole = np.zeros((len(near),) * 2), np.zeros(len(near))
    for _ in range(_PROBES // _PROBES_AT_ONCE):
        probes = rng.standard_normal((len(trend.stratum), _PROBES_AT_ONCE), dtype=np.float32)
        residuals = less_lines(probes)
        images = np.array([less_lines(pairs.times(residuals)).ravel() for pairs in near])
        covariance += images @ images.T
        whole += [np.square(pairs.times(probes)).sum(dtype=float) for pairs in near]
    sd = np.sqrt(np.maximum(np.diag(covariance), 1e-30))
    return np.minimum(sd**2 / np.maximum(whole, 1e-30), 1), covariance / np.outer(sd, sd)


def _distance(pairs: Pairs, trend: DepthTrend, kept: float) -> Distance:
    strata = membership(trend.stratum).astype(float)
    between = pairs.between(strata)
    slopes = pairs.between(with_data(strata, trend.position[strata.indices].astype(float)))
    return Distance(pairs, between, between.diagonal() / trend.sizes + slopes.diagonal(), kept)


def _statistics(
    counts: sparse.csc_array, genes: np.ndarray, trend: DepthTrend, distances: list[Distance]
) -> np.ndarray:
    """4 x distances x genes: the statistic less its mean, and the fields of its `Null`."""
    residuals = trend.residuals(with_data(counts, np.sqrt(counts.data)))
    second, third, fourth = trend.power_sums(residuals)
    sizes, squares = trend.sizes[:, None], second.sum(0)
    v, m = second / np.maximum(sizes - 2, 1), third / sizes
    missing = unmeasured(counts)
    found = []
    for distance in distances:
        between, around = distance.between, distance.between @ v
        # A cell is no pair with itself, which matters where a few cells hold most of a gene's variance.
        with_itself = between.diagonal()[:, None] / sizes**2
        together = _measured_together(missing, trend, distance) if missing.nnz else 1
        variance = 2 * np.maximum((v * around - with_itself * fourth).sum(0), 0)
        meetings = 4 * np.maximum((m * (between @ m)).sum(0), 0)
        triangles = 8 * (v * around**2 / sizes).sum(0)
        scale = distance.kept * together
        centred = distance.pairs.agreement(residuals, squares) + together * (distance.induced @ v)
        step = meetings / np.maximum(2 * (v * around).sum(0), 1e-60)
        found.append([centred, scale * variance, scale * (meetings + together * triangles), step])
    return np.array(found).transpose(1, 0, 2)


def _measured_together(missing: sparse.csc_array, trend: DepthTrend, distance: Distance) -> np.ndarray:
    """Each gene's near pairs with both cells measured, over their number if the gaps lay at random in each stratum."""
    known = 1 - missing.toarray(order="C")
    share = 1 - batch_sums(missing, trend.stratum, len(trend.sizes)) / trend.sizes[:, None]
    at_random = (share * (distance.between @ share)).sum(0)
    return distance.pairs.agreement(known, known.sum(0, dtype=float)) / np.maximum(at_random, 1e-9)
