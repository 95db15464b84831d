"""Dividing each cell's total between the genes with signal and the pool of flat ones.

Three promises cannot always hold together. In the order in which they give way last: genes with signal are right, a
cell keeps its total, and a flat gene has one share of every cell.
"""

from dataclasses import dataclass

import numpy as np

# The pool keeps its share unless that would move the genes with signal by more than this part. At twice as much it
# gives way wholly.
_LARGEST_SHIFT = 0.02
# However much it gives way, the pool keeps this part of its share.
_LEAST_POOL = 0.01
# The weight of the prior belief that the signal's summed shares are right.
_PRIOR_PRECISION = 4.0


@dataclass(frozen=True)
class ShareSums:
    """Each cell's predicted shares, summed over the genes that it measured."""

    signal: np.ndarray
    flat: np.ndarray
    add_up: np.ndarray  # whether they should sum to one: the cell's depth counts just the genes that it measured


def fit_reliability(sums: ShareSums, held_signal: np.ndarray, held_flat: np.ndarray) -> float:
    """How much of the signal's excess over `1 - flat` is real: its slope in the held-out molecules, from 0 to 1."""
    room, held = 1 - sums.flat, held_signal + held_flat
    excess = sums.signal - room
    # The binomial variance, halfway between the two shares.
    between = np.clip(room + excess / 2, 1e-6, 1 - np.maximum(sums.flat / 2, 1e-6))
    weight = sums.add_up / np.maximum(between * (1 - between), 1e-6)
    agreement = (weight * excess) @ (held_signal - held * room)
    return float(np.clip((agreement + _PRIOR_PRECISION) / ((weight * held) @ excess**2 + _PRIOR_PRECISION), 0, 1))


def pool_factors(sums: ShareSums, reliability: float) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's factors for the signal and for the pool, after which its shares sum to one.

    The pool's is exactly 1 wherever it can be held.
    """
    room = 1 - sums.flat
    believed = room + reliability * (sums.signal - room)
    shift = np.abs(believed - room) / np.maximum(believed, 1e-30)
    given = room + (believed - room) * np.clip(shift / _LARGEST_SHIFT - 1, 0, 1)
    given = np.minimum(given, 1 - _LEAST_POOL * sums.flat)
    divided = sums.add_up & (sums.signal > 0) & (sums.flat > 0) & (given > 0)
    plain = 1 / np.maximum(sums.signal + sums.flat, 1e-30)
    signal_factor = np.divide(given, sums.signal, out=plain.copy(), where=divided)
    pool_factor = np.divide(1 - given, sums.flat, out=plain, where=divided)
    pool_factor[(divided & (given == room)) | (np.abs(pool_factor - 1) < 1e-5)] = 1
    return signal_factor, pool_factor
