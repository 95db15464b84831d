"""Dealing molecules into parts that are independent samples of the same cells."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scimpeller._counts.matrix import with_data, without_zeros
from scimpeller._runtime.jit import kernel, normal, stream, uniform
from scimpeller._runtime.products import plain

TEST, STOP, N_FOLDS = 0.1, 0.03, 5
TRAIN = 1 - TEST - STOP
FOLD = TRAIN / N_FOLDS
EXACT_UP_TO = 256  # larger counts are dealt by the normal approximation


@dataclass(frozen=True)
class Split:
    """A deal keyed on (seed, cell, gene), so that any block of the matrix can be dealt alone, again and again.

    With `whole_entries`, for data without counts, an entry goes to one part whatever its value.
    """

    seed: int
    whole_entries: bool = False

    def deal(
        self, counts: sparse.csc_array, cells: np.ndarray, genes: np.ndarray, shares: tuple[float, ...]
    ) -> list[sparse.csc_array]:
        """One matrix for each of `shares`, which sum to 1. The first depends on the first share alone.

        NaN stays in the last part.
        """
        return [without_zeros(counts, part) for part in self._parts(counts, cells, genes, shares)]

    def test_and_rest(
        self, block: sparse.csc_array, cells: slice, genes: np.ndarray | None = None
    ) -> list[sparse.csc_array]:
        """The test share of a block of consecutive cells, and all its other molecules. Both store all its entries."""
        genes = np.arange(block.shape[1]) if genes is None else genes
        parts = self._parts(block, np.arange(cells.start, cells.stop), genes, (TEST, 1 - TEST))
        return [with_data(block, part) for part in parts]

    def _parts(
        self, counts: sparse.csc_array, cells: np.ndarray, genes: np.ndarray, shares: tuple[float, ...]
    ) -> np.ndarray:
        parts, edges = np.zeros((len(shares), counts.nnz), dtype=np.float32), np.cumsum(shares)
        keys = cells.astype(np.int64), genes.astype(np.int64)
        none_first = (1 - shares[0]) ** np.arange(EXACT_UP_TO + 1.0)
        _deal(*plain(counts), *keys, self.seed, edges, none_first, self.whole_entries, parts)
        return parts

    def depth(self, counted: np.ndarray, share: float, whole: np.ndarray) -> np.ndarray:
        """Each cell's depth in a part. A sum of whole entries would mostly tell which big genes fell in."""
        return (share * whole if self.whole_entries else counted).astype(np.float32)


@kernel
def _deal(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    cells: np.ndarray,
    genes: np.ndarray,
    seed: int,
    edges: np.ndarray,
    none_first: np.ndarray,
    whole_entries: bool,
    parts: np.ndarray,
) -> None:
    """`none_first[n]` is the chance that none of n molecules goes to the first part."""
    last, odds = len(edges) - 1, edges[0] / (1 - edges[0])
    for column in range(len(genes)):
        gene_key = stream(seed, genes[column])
        for entry in range(np.uint64(indptr[column]), np.uint64(indptr[column + 1])):
            value, cell = data[entry], cells[np.uint32(indices[entry])]
            if not value > 0:
                parts[last, entry] = value
            elif whole_entries or value <= EXACT_UP_TO:
                # A fractional count is dealt as the nearest whole number of equal pieces.
                n_pieces = 1 if whole_entries else max(1, int(value + 0.5))
                piece = np.float32(np.float64(value) / n_pieces)
                # One draw gives the first part's binomial count, and most passes want no more than that.
                draw, chance, n_first = uniform(gene_key, cell), none_first[n_pieces], 0
                while draw >= chance and n_first < n_pieces:
                    draw, n_first = draw - chance, n_first + 1
                    chance *= odds * (n_pieces + 1 - n_first) / n_first
                parts[0, entry] = np.float32(n_first) * piece
                if last == 1:
                    parts[1, entry] = np.float32(n_pieces - n_first) * piece
                    continue
                key = stream(gene_key, cell)
                for molecule in range(n_pieces - n_first):
                    draw, part = edges[0] + (1 - edges[0]) * uniform(key, molecule), 1
                    for edge in range(1, last):
                        part += draw >= edges[edge]
                    parts[part, entry] += piece
            else:
                left, below, key = np.float64(value), 0.0, stream(gene_key, cell)
                for part in range(last):
                    chance, below = (edges[part] - below) / (1 - below), edges[part]
                    error = normal(key, part) * np.sqrt(left * chance * (1 - chance))
                    taken = min(max(np.floor(left * chance + error + 0.5), 0.0), left)
                    parts[part, entry], left = taken, left - taken
                parts[last, entry] = left
