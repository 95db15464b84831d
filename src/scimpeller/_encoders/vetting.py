"""Keeping only the directions of an embedding that recur in molecules that it has not seen."""

from dataclasses import dataclass, replace

import numpy as np

from scimpeller._encoders.network import Network
from scimpeller._features.folds import HeldOutCounts
from scimpeller._features.training_data import TrainingData
from scimpeller._runtime.workers import run, spans, summed

# A direction recurs if its z-score passes this. Of a hundred directions of noise, one does in about seven runs.
_RECURS = 3.0
# At least the first number of recurring directions is kept, and with more components up to the second.
_DIRECTIONS = (32, 64)


@dataclass(frozen=True)
class Embedding:
    """The vetted directions of the training sample, and the affine map from a network's output to them."""

    values: np.ndarray  # views x cells x directions
    mean: np.ndarray
    matrix: np.ndarray  # outputs x directions
    is_real: bool  # otherwise two directions stay, so that there is an embedding to write, but no gene follows them

    def rotated(self, rotation: np.ndarray) -> "Embedding":
        return replace(self, values=self.values @ rotation, matrix=self.matrix @ rotation)


def vetted_embedding(network: Network, training: TrainingData) -> Embedding:
    parts, basis = training.parts, training.feature_map.basis
    hidden = np.stack(run(network.embed, training.views))
    mean, matrix = whitening(hidden[:-1], parts.folds.depth)
    white = np.stack(run(lambda view: (view - mean) @ matrix, hidden))
    rotation, recurs = vet(parts.filled_folds, white[:-1], parts.filled(parts.test), white[-1:])
    most = np.clip(3 * basis.n_own // 2, *_DIRECTIONS)
    kept = rotation[:, np.flatnonzero(recurs)[:most]] if recurs.any() else rotation[:, :2]
    # Without components the network saw only depth, which is no reason for genes to follow each other.
    return Embedding(white @ kept, mean, matrix @ kept, is_real=bool(recurs.any() and basis.loadings.size))


def whitening(embedding: np.ndarray, depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and matrix that give the embedding unit covariance over molecules. Arrays start with parts x cells."""
    rows, weight = embedding.reshape(-1, embedding.shape[-1]), depth.ravel() / depth.sum(dtype=float)
    blocks = spans(len(rows), 4096)
    mean = summed(lambda part: weight[part] @ rows[part], blocks)
    scatter = summed(lambda part: ((centred := rows[part] - mean).T * weight[part]) @ centred, blocks)
    variance, directions = np.linalg.eigh(scatter)
    scale = np.where(variance > 1e-6 * variance[-1] + 1e-12, 1 / np.sqrt(np.maximum(variance, 1e-12)), 0)
    return mean.astype(np.float32), (directions * scale).astype(np.float32)


def vet(
    train: HeldOutCounts, embedding: np.ndarray, test: HeldOutCounts, test_embedding: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A rotation of the white embedding, strongest direction first, and whether each one's loadings recur in `test`.

    The basis and the network have seen every fold, so they can fit its noise; they have not seen `test`. A gene's
    loading is the direction summed over its molecules. With a from the folds and b from `test`, in units of its
    Poisson error, the z-score is sum(a * b) / |a| over the genes.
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
