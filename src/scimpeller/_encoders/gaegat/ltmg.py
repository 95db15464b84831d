"""The left-truncated mixture of Gaussians (scGAEGAT, eq. 1 and 2): zeros are values too low to be seen."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scimpeller._matrix.operations import with_data
from scimpeller._runtime.jit import kernel
from scimpeller._runtime.workers import run, spans

# EM runs on a histogram that keeps each bin's mean and variance, so its cost does not grow with the cells.
_BINS = 48
_MAX_STEPS = 300
_TOLERANCE = 2e-5  # nats gained by a step, for each non-zero value


@dataclass(frozen=True)
class Mixtures:
    """Genes x components, in order of their means. A component that a gene does not have has weight zero."""

    weights: np.ndarray
    means: np.ndarray
    sds: np.ndarray

    def states(self, values: sparse.csc_array) -> sparse.csc_array:
        """Each non-zero value's most probable component, from 1."""
        sizes, best = np.diff(values.indptr), np.full(values.nnz, -np.inf, dtype=np.float32)
        state = np.ones(values.nnz, dtype=np.int8)
        with np.errstate(divide="ignore"):
            heights = np.log(self.weights / self.sds)
        for component in np.flatnonzero(self.weights.any(0)):
            height, mean, sd = (
                np.repeat(a[:, component].astype(np.float32), sizes) for a in (heights, self.means, self.sds)
            )
            density = height - np.square((values.data - mean) / sd) / 2
            state[density > best] = component + 1
            np.maximum(best, density, out=best)
        return with_data(values, state)


def fit_mixtures(values: sparse.csc_array, max_components: int = 5, n_measured: np.ndarray | None = None) -> Mixtures:
    """Fit each column, censored below its smallest non-zero value. Components are added while BIC falls."""
    n_cells, n_genes = values.shape
    parameters = np.zeros((n_genes, 3, max_components))
    parameters[:, 2] = 1

    def fit_gene(gene: int) -> None:
        seen = values.data[values.indptr[gene] : values.indptr[gene + 1]].astype(float)
        if not len(seen):
            return
        n_all, cut = n_cells if n_measured is None else int(n_measured[gene]), seen.min()
        width = max(np.ptp(seen), 1e-3) / _BINS
        bins = ((seen - cut) / width).astype(int)
        size, first, second = (np.bincount(bins, seen**power)[np.bincount(bins) > 0] for power in range(3))
        histogram, lowest = np.array([size, first / size, second / size - (first / size) ** 2]), np.inf
        for k in range(1, min(max_components, len(size)) + 1):
            starts = np.interp((np.arange(k) + 0.5) / k * len(seen), np.cumsum(size), histogram[1])
            if k > 1 and n_all > 1.2 * len(seen):
                starts = np.array(
                    [
                        cut - 2 * width,
                        *np.interp((np.arange(k - 1) + 0.5) / (k - 1) * len(seen), np.cumsum(size), histogram[1]),
                    ]
                )
            trial = np.array([np.full(k, 1 / k), starts, np.full(k, _BINS * width / (2 + k))])
            fit = _em(histogram, float(n_all - len(seen)), cut, 1.5 * width, trial, np.empty((4, k)))
            if not (criterion := (3 * k - 1) * np.log(n_all) - 2 * fit) < lowest:
                break
            lowest, parameters[gene, :, :k] = criterion, trial[:, np.argsort(trial[1])]

    run(lambda genes: list(map(fit_gene, range(genes.start, genes.stop))), spans(n_genes, 64))
    return Mixtures(*parameters.transpose(1, 0, 2))


@kernel
def _em(
    histogram: np.ndarray, n_censored: float, cut: float, least_sd: float, parameters: np.ndarray, sums: np.ndarray
) -> float:
    """Improve `parameters` (weights, means, SDs) in place, and return the log-likelihood."""
    weight, mean, sd, density = parameters[0], parameters[1], parameters[2], sums[3]
    n_all, previous = n_censored + histogram[0].sum(), -np.inf
    for _ in range(_MAX_STEPS):
        fit, total = 0.0, 1e-300
        for k in range(len(weight)):
            density[k] = weight[k] * 0.5 * math.erfc((mean[k] - cut) / sd[k] / math.sqrt(2))
            total += density[k]
        fit += n_censored * math.log(total)
        for k in range(len(weight)):
            # The moments of the component's part below the cut.
            edge = (cut - mean[k]) / sd[k]
            at_edge = n_censored / total * weight[k] * math.exp(-edge * edge / 2) / math.sqrt(2 * math.pi)
            sums[0, k] = n_censored * density[k] / total
            sums[1, k] = sums[0, k] * mean[k] - sd[k] * at_edge
            sums[2, k] = sums[0, k] * (mean[k] ** 2 + sd[k] ** 2) - sd[k] * (cut + mean[k]) * at_edge
        for b in range(histogram.shape[1]):
            size, value, variance, total = histogram[0, b], histogram[1, b], histogram[2, b], 1e-300
            for k in range(len(weight)):
                density[k] = weight[k] / sd[k] * math.exp(-((value - mean[k]) ** 2 + variance) / (2 * sd[k] ** 2))
                total += density[k]
            fit += size * math.log(total / math.sqrt(2 * math.pi))
            for k in range(len(weight)):
                share = size * density[k] / total
                sums[0, k] += share
                sums[1, k] += share * value
                sums[2, k] += share * (value * value + variance)
        if fit - previous < _TOLERANCE * (n_all - n_censored):
            break
        previous = fit
        for k in range(len(weight)):
            size = max(sums[0, k], 1e-9)
            weight[k], mean[k] = size / n_all, sums[1, k] / size
            sd[k] = math.sqrt(max(sums[2, k] / size - mean[k] ** 2, least_sd**2))
    return fit
