"""Mixing batches in an embedding, by offsets that are local to groups of like cells.

The idea is Harmony's (Korsunsky et al. 2019): alternate soft clustering that favours mixed clusters with removing each
batch's offset in each cluster.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from scimpeller._graphs.neighbors import unit_rows
from scimpeller._graphs.partition import centres
from scimpeller._matrix.operations import by_batch
from scimpeller._runtime.workers import spans

_FIT_CELLS = 20_000  # the rounds are fitted on so many, and then replayed on all
_ROUNDS = 8
# The squared distance on the unit sphere over which a cell's membership falls by a factor e.
_SOFTNESS = 0.05
# The power with which a cluster is favoured for a batch that it lacks.
_DIVERSITY = 3.0
# Offsets are shrunk as if by this share of the cells expected, so that a type of one batch stays where it is.
_RIDGE = 0.04


@dataclass(frozen=True)
class _Round:
    middles: np.ndarray  # clusters x dimensions
    favour: np.ndarray  # batches x clusters: added to the log membership
    offsets: np.ndarray  # batches x clusters x dimensions

    def shift(self, points: np.ndarray, batch: np.ndarray) -> np.ndarray:
        """Cells x dimensions: the batch's offsets, averaged over each cell's clusters."""
        membership, shift = _membership(unit_rows(points), self.middles, self.favour[batch]), np.empty_like(points)
        for code in np.unique(batch):
            shift[batch == code] = membership[batch == code] @ self.offsets[code]
        return shift


def mix_batches(embedding: np.ndarray, batch: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if len(np.unique(batch)) == 1:
        return embedding
    chosen = rng.permutation(len(batch))[:_FIT_CELLS]
    rounds, mixed = _fit_rounds(embedding[chosen], batch[chosen], batch.max() + 1, rng), embedding.copy()
    for rows in spans(len(mixed), _FIT_CELLS):
        for one_round in rounds:
            mixed[rows] = embedding[rows] - one_round.shift(mixed[rows], batch[rows])
    return mixed


def _fit_rounds(original: np.ndarray, batch: np.ndarray, n_batches: int, rng: np.random.Generator) -> list[_Round]:
    in_batch = by_batch(np.ones(len(batch)), batch, n_batches)
    middles, moved, rounds = centres(unit_rows(original), int(np.clip(len(batch) // 30, 2, 100)), rng), original, []
    for _ in range(_ROUNDS):
        unit, favour = unit_rows(moved), np.zeros((n_batches, len(middles)), dtype=np.float32)
        for _ in range(4):
            membership = _membership(unit, middles, favour[batch])
            found = in_batch.T @ membership
            expected = np.outer(in_batch.mean(0), found.sum(0))
            # Half steps: all cells move at once, and whole ones would oscillate.
            favour += (_DIVERSITY * np.log((2 * expected + 1) / (found + expected + 1)) - favour) / 2
            middles = unit_rows(membership.T @ unit)
        offsets = _offsets(original, batch, _membership(unit, middles, favour[batch]), in_batch, expected)
        rounds.append(_Round(middles, favour, offsets))
        moved = original - rounds[-1].shift(moved, batch)
    return rounds


def _offsets(
    points: np.ndarray, batch: np.ndarray, membership: np.ndarray, in_batch: np.ndarray, expected: np.ndarray
) -> np.ndarray:
    """In each cluster, the ridge regression point = centre + offset of the batch, with the centre left free."""
    found = (in_batch.T @ membership)[..., None]
    sums = np.stack([membership[batch == code].T @ points[batch == code] for code in range(len(found))])
    shrink = 1 / (found + _RIDGE * expected[..., None] + 1)
    pull = 1 - found * shrink
    centre = (pull * sums).sum(0) / ((pull * found).sum(0) + 1e-9)
    return (sums - found * centre) * shrink


def _membership(unit: np.ndarray, middles: np.ndarray, favour: np.ndarray) -> np.ndarray:
    """Cells x clusters."""
    return special.softmax(unit @ (middles.T * (2 / _SOFTNESS)) + favour, axis=1)
