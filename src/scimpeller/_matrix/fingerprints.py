"""Telling whether a model was fitted to the cells that it is applied to, without keeping those cells."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scimpeller._matrix.blocks import Counts
from scimpeller._matrix.operations import measured, with_data

# A fingerprint is of the genes that hold this share of the molecules, so dropping rare genes does not change it.
_ABUNDANT = 0.8
# Cells that show fewer of those genes are too often alike by chance.
_LEAST_GENES = 8
# The share of the fingerprints, on the side that has fewer, that must recur.
_OVERLAP = 0.05


@dataclass(frozen=True)
class Fingerprints:
    """One number for each cell: its counts, modulo 64, times the genes' `keys`. Float64 holds such sums exactly."""

    keys: np.ndarray  # a random whole number for each abundant gene, and 0 for the others
    cells: np.ndarray

    @classmethod
    def of(cls, counts: sparse.csc_array) -> "Fingerprints":
        totals = measured(counts).sum(0, dtype=float)
        order = np.argsort(-totals, kind="stable")
        n_abundant = max(np.searchsorted(np.cumsum(totals[order]), _ABUNDANT * totals.sum()), 4 * _LEAST_GENES)
        keys = np.zeros(len(totals))
        keys[order[:n_abundant]] = np.random.default_rng(0).integers(1, 2**32, size=len(order[:n_abundant]))
        return cls(keys, _fingerprints(counts, slice(None), keys))

    def recur_in(self, counts: Counts, position: np.ndarray) -> bool:
        """Gene j of the keys stands at `position[j]` in `counts`, or nowhere if that is -1."""
        keys = np.zeros(counts.n_genes)
        keys[position[position >= 0]] = self.keys[position >= 0]
        found = np.unique(np.concatenate(list(counts.by_cells(_fingerprints, keys))))
        return bool(np.isin(self.cells, found).sum() > _OVERLAP * min(len(self.cells), len(found)))


def _fingerprints(block: sparse.csc_array, cells: slice, keys: np.ndarray) -> np.ndarray:
    genes = np.flatnonzero(keys)
    block = measured(block[:, genes])
    sums = with_data(block, block.data.round().astype(float) % 64) @ keys[genes]
    return np.unique(sums[np.bincount(block.indices, minlength=len(sums)) >= _LEAST_GENES])
