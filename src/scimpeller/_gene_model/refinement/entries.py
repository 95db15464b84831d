"""A weighted sample of (cell, gene) entries from the folds, to fit the refinement's weights to."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import sparse

from scimpeller._gene_model.refinement.rings import ALIKE, BURST, N_RINGS, N_TERMS, OWN, Rings
from scimpeller._runtime.jit import kernel, uniform
from scimpeller._runtime.lanes import WIDTH, below, load, lowest_bit
from scimpeller._runtime.products import plain

_ENTRIES = 2e6  # in all
_RUN = 3 * WIDTH  # cells whose dice are compared at once
_OFFSETS = 2**17  # places in the dice at which a gene can start
# The rows of a table of entries: the held-out count, its unrefined rate, the entry's weight, and each term's sums.
HELD, RATE, WEIGHT, OBSERVED, EXPECTED = 0, 1, 2, 3, 3 + N_TERMS


@dataclass(frozen=True)
class Fold:
    """One fold as the refinement sees it."""

    seen_depth: np.ndarray
    held_depth: np.ndarray
    rings: Rings


@dataclass(frozen=True)
class SampledEntries:
    """Sampled entries of some genes: gene j has the columns from `starts[j]` to `stops[j]` of `table`."""

    table: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


def entry_budget(total: np.ndarray) -> np.ndarray:
    """How many entries to sample for genes of `total` molecules. The square root minimises the summed error."""
    return np.minimum(np.sqrt(total) * _ENTRIES / max(np.sqrt(total).sum(), 1), 6 * total)


def empty_entries(budget: np.ndarray, n_rows: int) -> SampledEntries:
    bounds = np.concatenate([[0], np.cumsum(np.minimum(1.5 * budget + 64, n_rows).astype(np.int64))])
    return SampledEntries(np.empty((3 + 2 * N_TERMS, bounds[-1]), dtype=np.float32), bounds, bounds[:-1].copy())


def add_entries(
    entries: SampledEntries,
    fold: Fold,
    shares: np.ndarray,
    train: sparse.csc_array,
    held: sparse.csc_array,
    chance: np.ndarray,
    seed: int,
) -> None:
    """Sample a fold's entries with `chance` per molecule that they hold or are expected to.

    `shares` is genes x cells, zero where not measured; `train` includes the `held` fold.
    """
    n_cells = shares.shape[1]
    _sample(
        shares, plain(train), plain(held), fold.seen_depth, fold.held_depth, fold.rings.indptr, fold.rings.indices,
        chance.astype(np.float32), seed, _dice(n_cells), np.zeros((n_cells, 2), np.float32),
        np.zeros((2, n_cells + _RUN), np.float32), entries.starts, entries.stops, entries.table,
    )  # fmt: skip


@lru_cache(1)
def _dice(n_cells: int) -> np.ndarray:
    """Multiples of the golden ratio, modulo 1: any run of them is spread more evenly than random numbers."""
    return (np.arange(1, _OFFSETS + n_cells + _RUN) * (5**0.5 - 1) / 2 % 1).astype(np.float32)


@kernel
def _sample(
    shares: np.ndarray,
    train: tuple[np.ndarray, np.ndarray, np.ndarray],
    held: tuple[np.ndarray, np.ndarray, np.ndarray],
    seen_depth: np.ndarray,
    held_depth: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    chance: np.ndarray,
    seed: int,
    dice: np.ndarray,
    pairs: np.ndarray,
    scratch: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    table: np.ndarray,
) -> None:
    """`pairs` takes each cell's observed and expected count. Each gene reads the `dice` from a place of its own."""
    n_cells, target, probability = len(pairs), scratch[0], scratch[1]
    for gene in range(len(shares)):
        per_molecule = chance[gene]
        for cell in range(n_cells):
            share = shares[gene, cell]
            pairs[cell, 0], pairs[cell, 1] = 0, share * seen_depth[cell]
            target[cell], probability[cell] = 0, per_molecule * share * held_depth[cell]
        for entry in range(np.uint64(train[0][gene]), np.uint64(train[0][gene + 1])):
            at, count = np.uint32(train[1][entry]), train[2][entry]
            pairs[at, 0] = count
            probability[at] += np.float32(0.25) * per_molecule * count
        for entry in range(np.uint64(held[0][gene]), np.uint64(held[0][gene + 1])):
            at, count = np.uint32(held[1][entry]), held[2][entry]
            target[at], pairs[at, 0] = count, max(pairs[at, 0] - count, np.float32(0))
            probability[at] += np.float32(0.75) * per_molecule * count
        offset = int(uniform(seed, gene) * _OFFSETS)
        for first in range(0, n_cells, _RUN):
            chosen = 0
            for j in range(0, _RUN, WIDTH):
                chosen |= below(load(dice, offset + first + j), load(probability, first + j)) << j
            while chosen:
                cell, chosen = first + lowest_bit(chosen), chosen & (chosen - 1)
                rate, observed, expected = shares[gene, cell] * held_depth[cell], pairs[cell, 0], pairs[cell, 1]
                if expected == 0 or rate == 0 or stops[gene] == starts[gene + 1]:
                    continue
                row = table[:, stops[gene]]
                stops[gene] += 1
                row[HELD], row[RATE], row[WEIGHT] = target[cell], rate, max(1 / probability[cell], 1)
                row[OBSERVED + OWN], row[EXPECTED + OWN] = observed, expected
                row[OBSERVED + BURST], row[EXPECTED + BURST] = min(observed / expected, 1e9), 1
                for ring in range(N_RINGS):
                    start, stop = indptr[N_RINGS * cell + ring], indptr[N_RINGS * cell + ring + 1]
                    row[OBSERVED + ALIKE + ring], row[EXPECTED + ALIKE + ring] = _sums(pairs, indices, start, stop)


@kernel
def _sums(pairs: np.ndarray, indices: np.ndarray, start: int, stop: int) -> tuple[np.float32, np.float32]:
    """A `while`, because the compiler would turn a `for` into vector code that does not pay for so few."""
    observed, expected = np.float32(0), np.float32(0)
    while start < stop:
        cell, start = np.uint32(indices[np.uint64(start)]), start + 1
        observed, expected = observed + pairs[cell, 0], expected + pairs[cell, 1]
    return observed, expected
