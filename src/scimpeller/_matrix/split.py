"""Dealing molecules into parts that are independent samples of the same cells."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scimpeller._matrix.operations import with_data, without_zeros
from scimpeller._runtime.jit import kernel, normal, stream, uniform
from scimpeller._runtime.products import plain

TEST = 0.1  # vets the embedding and scores the result
STOP = 0.03  # decides when training stops
N_FOLDS = 5
TRAIN = 1 - TEST - STOP
FOLD = TRAIN / N_FOLDS
# Molecules of one entry beyond this many are dealt by the normal approximation.
_EXACT_UP_TO = 256


@dataclass(frozen=True)
class Split:
    """A deal keyed on (seed, cell, gene), so that any block of the matrix can be dealt alone, again and again.

    Unless the data `has_counts`, an entry goes whole to one part, whatever its value.
    """

    seed: int
    has_counts: bool = True

    def deal(
        self, counts: sparse.csc_array, cells: np.ndarray, genes: np.ndarray, shares: tuple[float, ...]
    ) -> list[sparse.csc_array]:
        """One matrix for each of `shares`, which sum to 1. The first depends on the first share alone.

        Parts of a Poisson count are independent Poisson counts. NaN stays in the last part.
        """
        return [without_zeros(counts, part) for part in self._parts(counts, cells, genes, shares)]

    def test_and_rest(
        self, block: sparse.csc_array, cells: slice, genes: np.ndarray | None = None
    ) -> list[sparse.csc_array]:
        """The test share of a block of consecutive cells, and all its other molecules. Both store all its entries."""
        genes = np.arange(block.shape[1]) if genes is None else genes
        parts = self._parts(block, np.arange(cells.start, cells.stop), genes, (TEST, 1 - TEST))
        return [with_data(block, part) for part in parts]

    def in_two(
        self, block: sparse.csc_array, cells: slice, share: float, dispersion: np.ndarray | None = None
    ) -> list[sparse.csc_array]:
        """`share` of the molecules and the rest, independent even for genes with a negative binomial `dispersion`.

        Such a count is a sum of two independent ones, and the first given the sum is beta-binomial.
        """
        smaller = min(share, 1 - share)  # the chance that the larger part gets nothing could underflow
        rows, genes = np.arange(cells.start, cells.stop), np.arange(block.shape[1])
        first = self._parts(block, rows, genes, (smaller, 1 - smaller), dispersion)[0]
        first = np.where(np.isnan(block.data), np.nan, first).astype(np.float32)
        parts = [without_zeros(block, part) for part in (first, block.data - first)]
        return parts if share == smaller else parts[::-1]

    def depth(self, counted: np.ndarray, share: float, whole: np.ndarray) -> np.ndarray:
        """Each cell's depth in a part. A sum of whole entries would mostly tell which big genes fell in."""
        return (counted if self.has_counts else share * whole).astype(np.float32)

    def _parts(
        self,
        counts: sparse.csc_array,
        cells: np.ndarray,
        genes: np.ndarray,
        shares: tuple[float, ...],
        dispersion: np.ndarray | None = None,
    ) -> np.ndarray:
        """Parts x stored entries."""
        parts = np.zeros((len(shares), counts.nnz), dtype=np.float32)
        keys = cells.astype(np.int64), genes.astype(np.int64), self.seed
        dispersion = np.zeros(len(genes)) if dispersion is None else dispersion.astype(float)
        _deal(*plain(counts), *keys, np.cumsum(shares), dispersion, self.has_counts, np.ones(_EXACT_UP_TO + 1), parts)
        return parts


@kernel
def _deal(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    cells: np.ndarray,
    genes: np.ndarray,
    seed: int,
    edges: np.ndarray,
    dispersion: np.ndarray,
    has_counts: bool,
    none_first: np.ndarray,
    parts: np.ndarray,
) -> None:
    """`none_first[n]` takes the chance that none of n molecules goes to the first part."""
    last, share = len(edges) - 1, edges[0]
    for column in range(len(genes)):
        gene_key, pull = stream(seed, genes[column]), dispersion[column]
        if column == 0 or pull != dispersion[column - 1]:
            for n in range(_EXACT_UP_TO):
                none_first[n + 1] = none_first[n] * (1 - share + pull * n) / (1 + pull * n)
        for entry in range(np.uint64(indptr[column]), np.uint64(indptr[column + 1])):
            value, cell = data[entry], cells[np.uint32(indices[entry])]
            if not value > 0:
                parts[last, entry] = value
                continue
            # A fractional count is dealt as the nearest whole number of equal pieces.
            n_pieces = max(1, int(value + 0.5)) if has_counts else 1
            piece, n_exact = np.float32(np.float64(value) / n_pieces), min(n_pieces, _EXACT_UP_TO)

            # One draw gives the first part's count, and most passes want no more than that.
            draw, chance, n_first = uniform(gene_key, cell), none_first[n_exact], 0
            while draw >= chance and n_first < n_exact:
                draw -= chance
                chance *= (n_exact - n_first) * (share + pull * n_first)
                n_first += 1
                chance /= n_first * (1 - share + pull * (n_exact - n_first))
            if n_pieces > n_exact:
                chance = (share + pull * n_first) / (1 + pull * n_exact)
                inflation = (1 + pull * n_pieces) / (1 + pull * (n_exact + 1))
                n_first += _about_binomial(n_pieces - n_exact, chance, inflation, stream(gene_key, cell), _EXACT_UP_TO)
            parts[0, entry], n_left = np.float32(n_first) * piece, n_pieces - n_first

            if last == 1 or n_left > _EXACT_UP_TO:
                for part in range(1, last):
                    chance = (edges[part] - edges[part - 1]) / (1 - edges[part - 1])
                    n_taken = _about_binomial(n_left, chance, 1.0, stream(gene_key, cell), part)
                    parts[part, entry], n_left = np.float32(n_taken) * piece, n_left - n_taken
                parts[last, entry] = np.float32(n_left) * piece
                continue
            key = stream(gene_key, cell)
            for molecule in range(n_left):
                draw, part = share + (1 - share) * uniform(key, molecule), 1
                for edge in range(1, last):
                    part += draw >= edges[edge]
                parts[part, entry] += piece


@kernel
def _about_binomial(n: int, chance: float, inflation: float, key: int, index: int) -> int:
    """A rounded normal draw with a binomial's mean, and its variance times `inflation`."""
    error = normal(key, index) * np.sqrt(n * chance * (1 - chance) * inflation)
    return min(max(int(np.floor(n * chance + error + 0.5)), 0), n)
