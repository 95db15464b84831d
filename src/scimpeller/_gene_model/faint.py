"""Genes that are seen in few cells, and nearly always as one molecule. Most of a shallow transcriptome is such genes.

Neighbours tell nothing about them, so their only refinement is by the cell's own count, with a weight in closed
form. That lets the passes over them follow their stored counts and not the number of cells.
"""

import numpy as np
from scipy import sparse

from scimpeller._matrix.operations import with_data
from scimpeller._matrix.split import TRAIN

_MOST_DETECTED = 0.04  # of the cells
# The other molecules of its gene that a molecule finds in its cell. A marker of a rare type has more.
_MOST_COMPANY = 0.3
# A gene's own pairs of molecules count against so many that follow the other genes.
_PRIOR_PAIRS = 4


def is_faint(counts: sparse.csc_array) -> np.ndarray:
    few_cells = np.diff(counts.indptr) < _MOST_DETECTED * counts.shape[0]
    return few_cells & (2 * _pairs(counts) < _MOST_COMPANY * counts.sum(0))


def burst_weights(counts: sparse.csc_array, depth: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Each gene's b in var(rate) = b * mean, at the full depth, from E[pairs] = (sum of mean^2 + b * total) / 2."""
    total, pairs, depth = counts.sum(0, dtype=float), _pairs(counts), depth.astype(float)
    # The embedding is white, so the log rate's variance is the coefficients' squared length.
    by_chance = total**2 * (depth @ depth) / depth.sum() ** 2 * np.exp(np.square(coefficients).sum(1).clip(0, 3)) / 2
    pooled = 2 * max((pairs - by_chance).sum(), 0) / max(total.sum(), 1)
    return pooled * (pairs + _PRIOR_PAIRS) / (by_chance + pooled * total / 2 + _PRIOR_PAIRS) / TRAIN


def _pairs(counts: sparse.csc_array) -> np.ndarray:
    """Each gene's pairs of molecules that share a cell."""
    return with_data(counts, counts.data * np.maximum(counts.data - 1, 0) / 2).sum(0, dtype=float)
