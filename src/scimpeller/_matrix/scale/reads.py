"""Reads without UMIs: finding the cells in which a molecule was counted several times, and estimating the molecules.

Splitting such values would put one molecule on both sides, and the model would learn to copy its input.

The sign is a lack of ones. A gene's zeros give its rate in a cell of each size, and by Poisson sampling a share
rate / (exp(rate) - 1) of its other values are then ones.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import sparse

from scimpeller._matrix.blocks import Counts
from scimpeller._matrix.operations import measured, with_data
from scimpeller._runtime.jit import kernel
from scimpeller._runtime.products import plain

# Ones found over ones expected. True counts of a transcriptome's rare genes have 0.75 to 1. A panel's genes are
# chosen for being on or off, and go down to 0.35.
_READS_BELOW_IN_TRANSCRIPTOME, _READS_BELOW_IN_PANEL = 0.65, 0.25
# A transcriptome has at least this many genes with a rate below this.
_LEAST_RARE_GENES, _RARE_RATE = 1000, 0.2
# A cell is told from the others only on this many expected ones.
_LEAST_EXPECTED = 40
# Entries with a rate below this mostly hold one molecule, and so show the amplification.
_SINGLE_RATE = 0.3
# Added to each gene's dispersion, so that a high value in a weak gene can still be many molecules.
_LEAST_DISPERSION = 0.5
_SAMPLE_CELLS = 1000


@dataclass(frozen=True)
class Amplification:
    """The reads of k molecules are gamma distributed, with mean `k * unit` and variance `k * noise * unit^2`."""

    cells: np.ndarray  # whether a cell holds reads
    unit: np.ndarray  # of each cell
    noise: float
    depth: np.ndarray  # each cell's molecules
    share: np.ndarray  # of each gene
    dispersion: np.ndarray  # of each gene


def find_amplification(counts: Counts, everywhere: bool = False) -> Amplification | None:
    """None if every cell counts molecules. With `everywhere`, all cells are known to hold reads."""
    totals, by_gene = zip(*counts.by_cells(_detections))
    n_measured, n_present, n_ones = reduce(np.add, by_gene)
    size = np.concatenate(totals) / np.concatenate(totals).mean()
    rate, share_of_ones = _poisson_rates(n_present / (n_measured + 0.5), size)
    amplified = np.ones(counts.n_cells, dtype=bool)
    if not everywhere:
        amplified = _lacking_ones(counts, rate, size, n_present, n_ones, share_of_ones * n_measured)
    return _fit(counts, amplified, rate, size) if amplified.any() else None


def molecules_behind(rows: sparse.csr_array, cells: slice, model: Amplification) -> np.ndarray:
    """For each entry, about the most probable number of molecules under a negative binomial prior.

    With v = reads / unit, and the prior's mean m and shape a, that is where
    k = noise / 2 + v * (m / (m + a) * (k + a) / (k + 1)) ^ noise.
    """
    cell = cells.start + np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
    in_units, mean = rows.data / model.unit[cell], model.depth[cell] * model.share[rows.indices]
    shape, molecules = 1 / model.dispersion[rows.indices], in_units
    for _ in range(3):
        prior_odds = mean / (mean + shape) * (molecules + shape) / (molecules + 1)
        molecules = np.maximum(model.noise / 2 + in_units * prior_odds**model.noise, 1)
    return np.where(model.cells[cell], molecules.round(), rows.data)


def _poisson_rates(share_present: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rates, at size 1, that show genes in these shares of the cells, and the shares of cells with a one."""
    rates = np.geomspace(1e-8, 1e4, 400)
    means = np.outer(rates, np.quantile(size, (np.arange(200) + 0.5) / 200))
    present, ones = -np.expm1(-means).mean(1), (means * np.exp(-means)).mean(1)
    return np.interp(share_present, present, rates), np.interp(share_present, present, ones)


def _lacking_ones(
    counts: Counts, rate: np.ndarray, size: np.ndarray, n_present: np.ndarray, n_ones: np.ndarray, expected: np.ndarray
) -> np.ndarray:
    """Whether each cell has too few ones. The other arrays but `size` are over the genes.

    The median gene decides, since a marker that is high in a few cells and off elsewhere lacks ones too. In a
    transcriptome, a cell that is clearly on the other side is judged by its own rare genes.
    """
    telling = expected >= 5
    rare = telling & (rate < _RARE_RATE)
    if rare.sum() < _LEAST_RARE_GENES:
        can_tell = telling.sum() >= max(0.5 * (n_present >= 10).sum(), 10)
        if not can_tell:
            return np.zeros(len(size), dtype=bool)
        # Most of a panel's genes may be markers, but amplification spares no gene.
        median, high = np.quantile(n_ones[telling] / expected[telling], [0.5, 0.85])
        return np.full(len(size), median < _READS_BELOW_IN_PANEL and high < _READS_BELOW_IN_TRANSCRIPTOME)
    own_found, own_expected = np.hstack(list(counts.by_cells(_ones_by_cell, rate, size)))
    if np.median(n_ones[rare] / expected[rare]) < _READS_BELOW_IN_TRANSCRIPTOME:
        return own_found <= _READS_BELOW_IN_TRANSCRIPTOME * own_expected + 1.5 * np.sqrt(own_expected)
    return (own_expected >= _LEAST_EXPECTED) & (own_found < _READS_BELOW_IN_PANEL * own_expected)


def _fit(counts: Counts, amplified: np.ndarray, rate: np.ndarray, size: np.ndarray) -> Amplification:
    n_single, log_sum, total = np.hstack(list(counts.by_cells(_single_entries_by_cell, rate, size)))
    pooled = log_sum[amplified].sum() / max(n_single[amplified].sum(), 1)
    unit = np.exp((log_sum + 10 * pooled) / (n_single + 10))  # a geometric mean, steadied by the other cells'

    chosen = np.flatnonzero(amplified)[:: amplified.sum() // _SAMPLE_CELLS + 1]
    sample = measured(counts.rows(chosen))
    single, entry_rate = _single_entries(sample, rate, size[chosen])
    relative = sample.data[single] / unit[chosen][sample.indices[single]]
    noise = 0.0
    if len(relative) > 1:
        relative = np.minimum(relative, np.quantile(relative, 0.99))  # a rare type's markers are many molecules
        # Some of these entries hold a second molecule, which adds rate / 2 to their mean and to their variance.
        second = entry_rate.mean() / 2
        unit *= relative.mean() / (1 + second)
        noise = float(np.clip(relative.var() / relative.mean() ** 2 * (1 + second) - second, 0, 1.5))
    unit = np.where(amplified, np.maximum(unit, 1), 1)

    depth = total / unit
    in_units = with_data(sample, sample.data / unit[chosen][sample.indices])
    share = (in_units.sum(0) + 0.1) / depth[chosen].sum()
    return Amplification(amplified, unit, noise, depth, share, _dispersion(in_units, depth[chosen], share, noise))


def _dispersion(in_units: sparse.csc_array, depth: np.ndarray, share: np.ndarray, noise: float) -> np.ndarray:
    """Each gene's variance beyond sampling and amplification, less two standard errors, over its squared mean."""
    mean_squares, total = share**2 * (depth @ depth), share * depth.sum()
    squares = with_data(in_units, in_units.data**2).sum(0) - 2 * share * (in_units.T @ depth) + mean_squares
    standard_error = np.sqrt(total * (1 + noise) * (1 + 2 * noise) * (1 + 3 * noise))
    return _LEAST_DISPERSION + np.maximum(squares - (1 + noise) * total - 2 * standard_error, 0) / mean_squares


def _single_entries(block: sparse.csc_array, rate: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The entries that most likely hold one molecule, and their rates."""
    entry_rate = np.repeat(rate, np.diff(block.indptr)) * size[block.indices]
    single = np.flatnonzero(entry_rate < max(_SINGLE_RATE, np.quantile(rate, 0.1)))
    return single, entry_rate[single]


def _single_entries_by_cell(block: sparse.csc_array, cells: slice, rate: np.ndarray, size: np.ndarray) -> np.ndarray:
    """3 x cells: their number, the sum of their logs, and the total of all entries."""
    block, n_cells = measured(block), block.shape[0]
    single = _single_entries(block, rate, size[cells])[0]
    cell, logs = block.indices[single], np.log(block.data[single])
    return np.array([np.bincount(cell, None, n_cells), np.bincount(cell, logs, n_cells), block.sum(1, dtype=float)])


def _detections(block: sparse.csc_array, cells: slice) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's total, and 3 x genes: the cells that measured it, that show it, and that show a one."""
    known = measured(block)
    n_present = np.diff(known.indptr)
    n_ones = np.diff(np.searchsorted(np.flatnonzero(known.data < 1.5), known.indptr))
    n_measured = block.shape[0] - np.diff(block.indptr) + n_present
    return known @ np.ones(block.shape[1], np.float32), np.array([n_measured, n_present, n_ones], dtype=float)


def _ones_by_cell(block: sparse.csc_array, cells: slice, rate: np.ndarray, size: np.ndarray) -> np.ndarray:
    """2 x cells: the ones found and expected, among the rare genes."""
    ones = np.zeros((2, block.shape[0]))
    _count_ones(*plain(block), rate, size[cells], ones)
    return ones


@kernel
def _count_ones(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, rate: np.ndarray, size: np.ndarray, ones: np.ndarray
) -> None:
    for gene in range(len(rate)):
        for entry in range(indptr[gene], indptr[gene + 1] if rate[gene] < _RARE_RATE else 0):
            cell = indices[entry]
            own = rate[gene] * size[cell]
            counted = (own < 1) & (data[entry] > 0)
            ones[0, cell] += counted & (data[entry] < 1.5)
            ones[1, cell] += counted * (1 - own / 2 + own * own / 12)  # the series of rate / (exp(rate) - 1)
