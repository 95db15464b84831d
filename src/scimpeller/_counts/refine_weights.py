"""The refinement's weights, fitted to held-out molecules under a log-normal prior that the genes share."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import sparse

from scimpeller._counts.refine import ALIKE, BURST, N_RINGS, N_TERMS, OWN, Rings
from scimpeller._runtime.jit import kernel, uniform
from scimpeller._runtime.lanes import WIDTH, below, load, lowest_bit
from scimpeller._runtime.products import plain
from scimpeller._runtime.workers import run

_ENTRIES, _N_STEPS, _RUN, _OFFSETS = 2e6, 10, 3 * WIDTH, 2**17
_START = np.log([0.1, 0.02, 0.003, 0.003, 0.002])
# The rows of a table of entries.
_HELD, _RATE, _WEIGHT, _OBSERVED, _EXPECTED = 0, 1, 2, 3, 3 + N_TERMS


@dataclass(frozen=True)
class Fold:
    """One fold as the refinement sees it."""

    seen_depth: np.ndarray
    held_depth: np.ndarray
    rings: Rings


@dataclass(frozen=True)
class Entries:
    """Sampled entries of some genes: gene j has the columns from `starts[j]` to `stops[j]` of `table`."""

    table: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


def entry_budget(total: np.ndarray) -> np.ndarray:
    """How many entries to sample for genes of `total` molecules. The square root minimises the summed error."""
    return np.minimum(np.sqrt(total) * _ENTRIES / max(np.sqrt(total).sum(), 1), 6 * total)


def empty_entries(budget: np.ndarray, n_rows: int) -> Entries:
    bounds = np.concatenate([[0], np.cumsum(np.minimum(1.5 * budget + 64, n_rows).astype(np.int64))])
    return Entries(np.empty((3 + 2 * N_TERMS, bounds[-1]), dtype=np.float32), bounds, bounds[:-1].copy())


def add_entries(
    entries: Entries,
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


def fit_weights(panels: list[Entries], allowed: np.ndarray, level: np.ndarray) -> np.ndarray:
    """Genes x terms weights, zero where not `allowed`. The prior's mean is a line in the genes' log `level`."""
    trend = np.column_stack([np.ones(len(level)), np.log(level) - np.log(level).mean()])
    mean, variance = np.tile(_START, (len(level), 1)), np.full(N_TERMS, 4.0)
    log_weights, reach = mean.copy(), np.full(mean.shape, 1.5)
    previous, diagonal = np.zeros(mean.shape), np.arange(N_TERMS)
    cuts = np.cumsum([len(panel.stops) for panel in panels])[:-1]
    for _ in range(_N_STEPS):
        weights = (np.exp(log_weights) * allowed).astype(np.float32)
        gradient, information = map(np.concatenate, zip(*run(_derivatives, panels, np.split(weights, cuts))))
        information[:, diagonal, diagonal] += 1 / variance
        covariance = np.linalg.inv(information)
        step = np.einsum("gij,gj->gi", covariance, gradient - (log_weights - mean) / variance)
        reach = np.where(step * previous < 0, reach * 0.6, reach)
        previous = np.clip(step, -reach, reach)
        log_weights = np.clip(log_weights + previous, -14, 7)
        for term in np.flatnonzero(allowed.sum(0) >= 10):
            genes = allowed[:, term]
            # Genes count by how much their own data says, which makes EM converge in a few steps.
            known = np.maximum(1 - covariance[genes, term, term] / variance[term], 1e-3)
            gap = (log_weights - mean)[genes, term]
            line = np.linalg.solve((trend[genes].T * known) @ trend[genes] + 3 * np.eye(2), trend[genes].T @ gap)
            mean[:, term] += np.clip(trend @ line, -1, 1)
            variance[term] = np.clip((gap @ gap + 20) / (known.sum() + 10), 0.3, 6)
    return (np.exp(log_weights) * allowed).astype(np.float32)


def _derivatives(entries: Entries, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    gradient, information = np.zeros(weights.shape), np.zeros((*weights.shape, N_TERMS))
    scratch = np.empty((N_TERMS + 4, 512), dtype=np.float32)
    worth = np.zeros((len(weights), 2))
    _accumulate(entries.table, entries.starts, entries.stops, weights, scratch, gradient, information, worth)
    # A sample with weights holds less information than the entries it stands for.
    temper = worth[:, 0] / np.maximum(worth[:, 1], 1e-30)
    return gradient * temper[:, None], information * temper[:, None, None]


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
                row[_HELD], row[_RATE], row[_WEIGHT] = target[cell], rate, max(1 / probability[cell], 1)
                row[_OBSERVED + OWN], row[_EXPECTED + OWN] = observed, expected
                row[_OBSERVED + BURST], row[_EXPECTED + BURST] = min(observed / expected, 1e9), 1
                for ring in range(N_RINGS):
                    start, stop = indptr[N_RINGS * cell + ring], indptr[N_RINGS * cell + ring + 1]
                    row[_OBSERVED + ALIKE + ring], row[_EXPECTED + ALIKE + ring] = _sums(pairs, indices, start, stop)


@kernel
def _sums(pairs: np.ndarray, indices: np.ndarray, start: int, stop: int) -> tuple[np.float32, np.float32]:
    """A `while`, because the compiler would turn a `for` into vector code that does not pay for so few."""
    observed, expected = np.float32(0), np.float32(0)
    while start < stop:
        cell, start = np.uint32(indices[np.uint64(start)]), start + 1
        observed, expected = observed + pairs[cell, 0], expected + pairs[cell, 1]
    return observed, expected


@kernel
def _accumulate(
    table: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    weights: np.ndarray,
    scratch: np.ndarray,
    gradient: np.ndarray,
    information: np.ndarray,
    worth: np.ndarray,
) -> None:
    """The Poisson log-likelihood's gradient and Fisher information in the log weights, in loops that vectorise."""
    above, beneath, error, mass = scratch[N_TERMS], scratch[N_TERMS + 1], scratch[N_TERMS + 2], scratch[N_TERMS + 3]
    for gene in range(len(weights)):
        for start in range(starts[gene], stops[gene], len(above)):
            size = min(len(above), stops[gene] - start)
            held, rate, weight = table[_HELD, start:], table[_RATE, start:], table[_WEIGHT, start:]
            for j in range(size):
                above[j], beneath[j] = 1, 1
            for term in range(N_TERMS):
                w, observed, expected = (
                    weights[gene, term],
                    table[_OBSERVED + term, start:],
                    table[_EXPECTED + term, start:],
                )
                for j in range(size):
                    above[j] += w * observed[j]
                    beneath[j] += w * expected[j]
            for j in range(size):
                mass[j] = weight[j] * rate[j] * above[j] / beneath[j]
                error[j] = weight[j] * held[j] - mass[j]
            for term in range(N_TERMS):
                w, observed, expected = (
                    weights[gene, term],
                    table[_OBSERVED + term, start:],
                    table[_EXPECTED + term, start:],
                )
                slope, first, second, third = scratch[term], np.float32(0), np.float32(0), np.float32(0)
                for j in range(size):
                    slope[j] = w * (observed[j] / above[j] - expected[j] / beneath[j])
                    first += error[j] * slope[j]
                    second += mass[j] * slope[j] * slope[j]
                    third += mass[j] * slope[j] * slope[j] * weight[j]
                gradient[gene, term] += first
                worth[gene, 0] += second
                worth[gene, 1] += third
                for other in range(term + 1):
                    partner, cross = scratch[other], np.float32(0)
                    for j in range(size):
                        cross += mass[j] * slope[j] * partner[j]
                    information[gene, term, other] += cross
                    information[gene, other, term] = information[gene, term, other]
