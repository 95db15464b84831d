"""How many times deeper the raw counts would have had to be sequenced to score as well as the imputed layer.

A held-out molecule picks its entry in proportion to the entry's true rate, and the other molecules there are a Poisson
draw from that rate. Deconvolving those counts gives the distribution of the rates, and from it follows what the raw
counts would score at any depth.
"""

from functools import cache

import numpy as np
from scipy import sparse, special

from scimpeller._gene_model.scoring import Scores
from scimpeller._matrix.data import Data
from scimpeller._matrix.operations import measured
from scimpeller._matrix.split import TEST, Split

# Beyond this the figure rests too much on extrapolation, and is given as "more than".
MOST_TIMES_DEEPER = 30.0
# With fewer held-out molecules, or a smaller gain in bits, the figure would be a ratio of two noises.
_LEAST_MOLECULES = 1000
LEAST_GAIN = 0.005
_SAMPLE_ENTRIES = 500_000
_EM_ROUNDS = 500

_TIMES = np.geomspace(1, MOST_TIMES_DEEPER, 8)
_BLENDS = np.array([0.01, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97])
_RATES = np.geomspace(1e-5, 1e5, 101)
# Counts are tallied one by one while they are small, and then in ever wider bins, each from its edge to the next.
_COUNT_EDGES = np.unique(np.rint(np.append(np.arange(16), np.geomspace(16, 1e7, 75))))
_COUNTS = (_COUNT_EDGES + np.append(_COUNT_EDGES[1:] - 1, _COUNT_EDGES[-1])) / 2


def times_deeper(data: Data, seed: int, molecules: np.ndarray, scores: Scores) -> float | None:
    """From 1 to `MOST_TIMES_DEEPER`; infinite beyond that, and None where it cannot be measured.

    `molecules` are each gene's, and `seed` is that of the split behind the `scores`.
    """
    if not data.has_counts or scores.gain < LEAST_GAIN:
        return None
    molecules = np.maximum(molecules - scores.gene_held, 0) * data.common
    held, seen, expected = _held_out_entries(data, Split(seed), molecules)
    if held.sum() < _LEAST_MOLECULES:
        return None
    group_expected, tally = _tally(held, seen, expected)
    rates = _deconvolve(tally, group_expected)
    curve = np.array([_raw_gain(rates, group_expected, times) for times in _TIMES])
    # Deeper counts would also know the average cell better.
    curve += np.count_nonzero(molecules) / (2 * molecules.sum() * np.log(2)) * (1 - 1 / _TIMES)
    # The score comes from all cells and the curve from a sample, so only the curve's rise is used.
    return float(np.exp(np.interp(scores.gain - scores.raw_gain, curve - curve[0], np.log(_TIMES), right=np.inf)))


def _held_out_entries(data: Data, split: Split, molecules: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of a sample's entries with held-out molecules: those, the others, and the others expected of an average cell."""
    n_cells = int(np.ceil(data.n_cells * min(_SAMPLE_ENTRIES / data.n_stored.sum(), 1)))
    cells = np.sort(np.random.default_rng(split.seed).choice(data.n_cells, n_cells, replace=False))
    counts = measured(data.counts.rows(cells))
    held = sparse.coo_array(split.deal(counts, cells, np.arange(data.n_genes), (TEST, 1 - TEST))[0])
    seen = np.maximum(counts[held.row, held.col] - held.data, 0)
    # As in the score, the molecule that is to be predicted takes no part in its own prediction.
    depth = np.maximum(data.depth[cells] - held @ data.common.astype(np.float32), 0)
    expected = depth[held.row] * molecules[held.col] / molecules.sum()
    scored = expected > 0
    return held.data[scored], seen[scored], expected[scored]


def _tally(held: np.ndarray, seen: np.ndarray, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Groups of entries with like expected counts: that count, and groups x count bins shares of held-out molecules."""
    group = np.unique(np.rint(2 * np.log2(expected)), return_inverse=True)[1]
    count_bin = np.searchsorted(_COUNT_EDGES, np.rint(seen), side="right") - 1
    tally = sparse.coo_array((held.astype(float), (group, count_bin)), (group.max() + 1, len(_COUNTS))).toarray()
    return np.exp(np.bincount(group, held * np.log(expected)) / tally.sum(1)), tally / tally.sum()


@cache
def _poisson(times: float) -> np.ndarray:
    """`_RATES` x count bins: the chance of each bin at `times` the depth."""
    below = special.pdtr(_COUNT_EDGES[1:] - 1, times * _RATES[:, None])
    return np.diff(below, prepend=0, append=1)


def _deconvolve(tally: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Groups x `_RATES` shares of held-out molecules, by EM for a mixture of Poissons.

    It starts from rates near the expected ones and stops early, so it keeps no more spread than the counts demand.
    """
    likelihood = _poisson(1.0)
    rates = np.exp(-np.abs(np.log(_RATES / expected[:, None])) * 2)
    for _ in range(_EM_ROUNDS):
        rates *= (tally / np.maximum(rates @ likelihood, 1e-300)) @ likelihood.T
    return rates


def _raw_gain(rates: np.ndarray, expected: np.ndarray, times: float) -> float:
    """The score of the raw counts at `times` the depth, after their best blend with the average cell."""
    chances, ratio = rates @ _poisson(times), _COUNTS / (times * expected[:, None])
    return max(float((chances * np.log2(1 - blend + blend * ratio)).sum()) for blend in _BLENDS)
