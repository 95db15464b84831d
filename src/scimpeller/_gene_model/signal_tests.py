"""Three tests of whether a gene shows more than sampling noise: with the embedding, in single cells, and in patches.

Counts are cells x genes, and a flat gene's `share` is batches x genes.
"""

import numpy as np
from scipy import sparse, special

from scimpeller._features.folds import HeldOutCounts
from scimpeller._gene_model.false_discoveries import tail_p_values
from scimpeller._matrix.operations import batch_sums, by_batch, with_data
from scimpeller._runtime.products import product
from scimpeller._runtime.workers import run

# Statistics of shuffled genes that make up the null, from at most so many shuffles.
_NULL_DRAWS = 4000
_MOST_SHUFFLES = 40


def follows_p_values(
    train: HeldOutCounts,
    counts: sparse.csc_array,
    embedding: np.ndarray,
    strength: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """A score test of each gene against the embedding, with each direction weighted by its `strength`.

    The statistic is scaled by the gene's own squared residuals, and its null comes from shuffling cells within
    batches, so neither overdispersion nor a handful of counts can pass for signal. For residuals r and the centred
    embedding z (folds x cells x directions), it is |sum r z|^2 / sum r^2 |z|^2.
    """
    depth = train.depth.sum(0)
    by_depth = by_batch(depth, train.batch, train.n_batches)
    share = (train.totals / np.maximum(by_depth.sum(0), 1e-9)[:, None]).T
    squared, weighted = with_data(counts, counts.data**2).T, embedding * np.sqrt(strength, dtype=np.float32)

    def statistic(order: np.ndarray) -> np.ndarray:
        centred = train.centred(weighted[:, order])
        reach = np.square(centred).sum(2).mean(0)
        noise = squared @ reach - 2 * (share * (counts.T @ (by_depth * reach[:, None]))).sum(1)
        noise += share**2 @ (reach @ by_depth**2)
        return np.square(train.sums(centred)).sum(1) / np.maximum(noise, 1e-9)

    orders = [np.arange(len(depth))]
    for _ in range(min(-(-_NULL_DRAWS // counts.shape[1]), _MOST_SHUFFLES)):
        orders.append(np.empty_like(orders[0]))
        orders[-1][np.argsort(train.batch, kind="stable")] = np.lexsort([rng.random(len(depth)), train.batch])
    observed, *shuffled = run(statistic, orders)
    return tail_p_values(observed, np.concatenate(shuffled))


def flat_shares(counts: sparse.csc_array, depth: np.ndarray, batch: np.ndarray, n_batches: int) -> np.ndarray:
    """Batches x genes: molecules per unit of depth."""
    exposure = np.bincount(batch, depth, n_batches)
    return batch_sums(counts, batch, n_batches) / np.maximum(exposure, 1e-9)[:, None]


def pearson_dispersion(counts: sparse.csc_array, depth: np.ndarray, batch: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Each gene's squared residuals about the flat `share`, over Poisson's: sum (y - e)^2 / sum e."""
    by_depth = by_batch(depth, batch, len(share)).astype(float)
    squares = with_data(counts, counts.data.astype(float) ** 2).sum(0) - 2 * (share.T * (counts.T @ by_depth)).sum(1)
    squares += np.square(by_depth).sum(0) @ share**2
    return squares / np.maximum(by_depth.sum(0) @ share, 1e-9)


def overdispersion_p_values(
    counts: sparse.csc_array, depth: np.ndarray, batch: np.ndarray, share: np.ndarray
) -> np.ndarray:
    """A score test of Poisson against bursts, on `(y - e)^2 - y` summed over cells, shallow ones weighing more.

    A gamma with the statistic's first three moments keeps the test valid for weak genes. In those it counts pairs of
    molecules in one cell, so half a pair is taken off, as in any continuity correction.
    """
    depth, values = depth.astype(float), counts.data.astype(float)
    weight = 1 / (depth + 0.2 * np.median(depth) + 1e-9)

    def summed(power_of_e: int, power_of_weight: int) -> np.ndarray:
        return np.bincount(batch, depth**power_of_e * weight**power_of_weight, len(share)) @ share**power_of_e

    excess = with_data(counts, values * (values - 1)).T @ weight + summed(2, 1)
    excess -= 2 * (share.T * (counts.T @ by_batch(depth * weight, batch, len(share)))).sum(1)
    variance, skew = np.maximum(2 * summed(2, 2), 1e-30), np.maximum(4 * summed(2, 3) + 8 * summed(3, 3), 1e-40)
    excess -= summed(2, 3) / np.maximum(summed(2, 2), 1e-300)
    shape, scale = 4 * variance**3 / skew**2, skew / (2 * variance)
    return np.where(share.any(0), special.gammaincc(shape, np.maximum(excess / scale + shape, 0)), 1)


def patch_p_values(
    counts: sparse.csc_array, depth: np.ndarray, batch: np.ndarray, share: np.ndarray, spatial: sparse.csr_array
) -> np.ndarray:
    """Whether residuals r agree between spatial neighbours: z = sum r_i r_j / sqrt(2 sum r_i^2 r_j^2) over the edges.

    Scaling by the products' own size allows any dispersion. A gene of a few molecules needs Poisson's variance too.
    """
    expected = depth[:, None] * share.astype(np.float32)[batch]
    residual = counts.toarray(order="C") - expected
    residual /= np.sqrt(np.maximum(depth, 1))[:, None]
    agreement = np.einsum("ij,ij->j", residual, product(spatial, residual))
    residual *= residual
    variance = 2 * np.einsum("ij,ij->j", residual, product(spatial, residual))
    poisson = 2 * np.bincount(batch, np.diff(spatial.indptr), len(share)) @ share**2
    variance = np.maximum(variance, poisson)
    return special.ndtr(-agreement / np.sqrt(np.maximum(variance, 1e-30)))
