"""The standard deviation of each rate: four sources of error, each scaled to fit held-out molecules."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import optimize, sparse, special

from scimpeller._gene_model.refinement.rings import BURST, OWN
from scimpeller._gene_model.shares import Shares
from scimpeller._matrix.blocks import gene_panels
from scimpeller._matrix.data import Data
from scimpeller._matrix.split import TEST, Split

_ENTRIES = 1e6  # that the factors are fitted to
_PRIOR_SD = 0.5  # of their logs
# The variance that every gene with signal gets, before its factor.
_COMMON = np.float32(0.01)


@dataclass(frozen=True)
class ErrorModel:
    embedding_noise: np.ndarray
    typical_depth: float
    factors: np.ndarray = field(default_factory=lambda: np.ones(4, np.float32))  # of the four sources

    def sources(self, rates: Shares, genes: np.ndarray, shares: np.ndarray, evidence: np.ndarray) -> list[np.ndarray]:
        """Cells x genes variances of the log rate.

        They come from the embedding, the gene head, the gene's own variation, and a part common to all genes with
        signal, which steadies the last where a gene has too few molecules to tell its own.
        """
        model = rates.genes
        shallowness = 2 * self.typical_depth / (rates.depth + np.float32(self.typical_depth))
        embedding = np.outer(shallowness, model.coefficients[genes] ** 2 @ self.embedding_noise)
        # A cell far out in one direction is of a rare type, whose own molecules decided that coefficient.
        head = np.minimum(rates.embedding**2, 9) @ (model.coefficient_variance[genes] * model.signal[genes, None]).T
        head += 1 / (rates.molecules[genes] + 1).astype(np.float32)
        expected = np.maximum(shares * rates.depth[:, None], 1e-3)
        burst = model.weights[genes, BURST]
        own = model.weights[genes, OWN] / evidence + burst / (1 + burst) / expected
        # Where a cell's own molecules pin the rate down, the errors of the model matter less.
        trust = 1 / (1 + model.weights[genes, OWN] * expected) ** 2
        return [embedding * trust, head * trust, own, _COMMON * model.signal[genes] / evidence]

    def relative_sd(self, rates: Shares, genes: np.ndarray, shares: np.ndarray, evidence: np.ndarray) -> np.ndarray:
        """Each rate's SD over its mean."""
        sources = self.sources(rates, genes, shares, evidence)
        return np.sqrt(sum(factor * source for factor, source in zip(self.factors, sources)))


def calibrate(uncalibrated: ErrorModel, rates: Shares, data: Data, split: Split, held_depth: np.ndarray) -> ErrorModel:
    """Fit the factors by the negative binomial likelihood of the test share, which `rates` has not seen."""
    if not data.has_counts:  # there are no held-out counts to calibrate on
        return uncalibrated
    chance = _ENTRIES / max(2 * TEST * data.total.sum(), 1)
    panels = gene_panels(np.arange(data.n_genes), data.n_cells)
    entries = data.counts.by_genes(_entries, panels, rates, uncalibrated, split, held_depth, chance)
    held, mean, weight, *sources = np.hstack(list(entries))

    weight /= 1 + mean  # or a few strong genes would set the factors for all

    def loss(log_factors: np.ndarray) -> float:
        shape = 1 / np.clip(np.exp(log_factors) @ sources, 1e-5, 1e4)
        fit = special.gammaln(held + shape) - special.gammaln(shape) - held * np.log(shape)
        fit -= (held + shape) * np.log1p(mean / shape)
        return log_factors @ log_factors / (2 * _PRIOR_SD**2) - min(chance, 1) * weight @ fit

    best = optimize.minimize(loss, np.zeros(4), method="L-BFGS-B", options={"eps": 1e-4, "maxiter": 12})
    return replace(uncalibrated, factors=np.exp(best.x).astype(np.float32))


def _entries(
    counts: sparse.csc_array,
    genes: np.ndarray,
    rates: Shares,
    errors: ErrorModel,
    split: Split,
    depth: np.ndarray,
    chance: float,
) -> np.ndarray:
    """A weighted sample of entries: held-out count, its expectation, the weight and the four sources."""
    held, seen = (part.toarray() for part in split.test_and_rest(counts, slice(0, len(depth)), genes))
    shares, evidence = rates.of_genes(sparse.csc_array(seen), genes, with_evidence=True)
    mean = shares * depth[:, None]
    probability = np.minimum(chance * (held + mean), 1) * ~np.isnan(seen)
    chosen = np.random.default_rng([split.seed, genes[0]]).random(mean.shape, dtype=np.float32) < probability
    columns = [held[chosen], mean[chosen], 1 / probability[chosen]]
    return np.array(
        [*columns, *(source[chosen] for source in errors.sources(rates, genes, shares, evidence))], dtype=float
    )
