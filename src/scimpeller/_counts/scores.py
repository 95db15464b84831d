"""What the counts say about the embedding's directions: which are real, and which genes follow them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from scimpeller._counts.matrix import batch_sums, by_batch, with_data
from scimpeller._runtime.products import product
from scimpeller._runtime.workers import run, spans, summed

_RECURS = 3.0
_NULL_DRAWS = 4000


@dataclass(frozen=True)
class Targets:
    """Parts of the molecules, each to be predicted from an embedding that has not seen it."""

    counts: list[sparse.csc_array]
    depth: np.ndarray  # parts x cells
    batch: np.ndarray
    n_batches: int

    @cached_property
    def totals(self) -> np.ndarray:
        """Batches x genes."""
        return np.sum([batch_sums(part, self.batch, self.n_batches) for part in self.counts], axis=0)

    def centred(self, embedding: np.ndarray) -> np.ndarray:
        """`embedding` (parts x cells x directions) less its mean over the molecules of each batch."""
        weights = np.stack([by_batch(depth, self.batch, self.n_batches) for depth in self.depth])
        sums = (weights.transpose(0, 2, 1) @ embedding).sum(0)
        return embedding - (sums / np.maximum(weights.sum((0, 1)), 1e-9)[:, None])[self.batch]

    def sums(self, embedding: np.ndarray) -> np.ndarray:
        """Genes x directions: the embedding summed over each gene's molecules."""
        return np.sum([product(part.T, values) for part, values in zip(self.counts, embedding)], axis=0, dtype=float)


def whitening(embedding: np.ndarray, depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and matrix that give the embedding unit covariance over molecules."""
    rows, weight = embedding.reshape(-1, embedding.shape[-1]), depth.ravel() / depth.sum(dtype=float)
    blocks = spans(len(rows), 4096)
    mean = summed(lambda part: weight[part] @ rows[part], blocks)
    scatter = summed(lambda part: ((centred := rows[part] - mean).T * weight[part]) @ centred, blocks)
    variance, directions = np.linalg.eigh(scatter)
    scale = np.where(variance > 1e-6 * variance[-1] + 1e-12, 1 / np.sqrt(np.maximum(variance, 1e-12)), 0)
    return mean.astype(np.float32), (directions * scale).astype(np.float32)


def vet(
    train: Targets, embedding: np.ndarray, test: Targets, test_embedding: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A rotation of the white embedding, strongest direction first, and whether each one's loadings recur in `test`.

    The basis and the network have seen every fold, so they can fit its noise; they have not seen `test`.
    """
    total = np.maximum(train.totals.sum(0), 1)[:, None]
    seen = train.sums(train.centred(embedding)) / np.sqrt(total)
    rotation = np.linalg.eigh(seen.T @ seen)[1][:, ::-1]
    seen = seen @ rotation
    turned = test.centred(test_embedding) @ rotation
    noise = total / train.depth.sum() * np.einsum("pc,pcd->d", test.depth, turned**2)
    fresh = test.sums(turned) / np.sqrt(np.maximum(noise, 1e-12))
    recurrence = (seen * fresh).sum(0) / np.sqrt(np.maximum(np.square(seen).sum(0), 1e-12))
    return rotation.astype(np.float32), recurrence > _RECURS


def follows_p_values(
    train: Targets, counts: sparse.csc_array, embedding: np.ndarray, strength: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A score test of each gene against the embedding, with each direction weighted by its `strength`.

    The statistic is scaled by the gene's own squared residuals, and its null comes from shuffling cells within
    batches, so neither overdispersion nor a handful of counts can pass for signal.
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
    for _ in range(min(-(-_NULL_DRAWS // counts.shape[1]), 40)):
        orders.append(np.empty_like(orders[0]))
        orders[-1][np.argsort(train.batch, kind="stable")] = np.lexsort([rng.random(len(depth)), train.batch])
    observed, *shuffled = run(statistic, orders)
    return tail_p_values(observed, np.concatenate(shuffled))


def tail_p_values(observed: np.ndarray, null: np.ndarray) -> np.ndarray:
    """The share of the `null` draws above each value; beyond their top 1%, from an exponential tail.

    Counting alone would put a floor under the p-values, which a few markers among thousands of genes cannot pass.
    """
    null = np.sort(null)
    p_values = (1 + len(null) - np.searchsorted(null, observed)) / (1 + len(null))
    tail = null[-max(len(null) // 100, 20) :]
    beyond = observed > tail[0]
    p_values[beyond] = len(tail) / len(null) * np.exp((tail[0] - observed[beyond]) / (tail.mean() - tail[0] + 1e-9))
    return p_values
