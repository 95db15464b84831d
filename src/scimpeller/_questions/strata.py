"""Cells that are compared with each other: those of one group, and within it those of like depth."""

import numpy as np
from scipy import sparse


def crossed(*labels: np.ndarray) -> np.ndarray:
    """One code for each combination of the labels that occurs."""
    codes = np.zeros(len(labels[0]), dtype=np.int64)
    for label in labels:
        codes = np.unique(codes * (label.max() + 1) + label, return_inverse=True)[1]
    return codes.astype(np.int32)


def depth_strata(group: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Each group of n cells cut into about n^(1/4) equal strata by depth, of at least 30 cells each."""
    sizes = np.bincount(group)
    n_strata = np.maximum(np.minimum(np.rint(sizes**0.25), sizes // 30), 1).astype(int)
    # Cells of one depth stay together, so that the order of the rows does not matter.
    key = group * (2.0 * depth.max() + 1) + depth
    rank = np.searchsorted(np.sort(key), key) - (np.cumsum(sizes) - sizes)[group]
    return crossed(group, rank * n_strata[group] // sizes[group])


def membership(label: np.ndarray) -> sparse.csr_array:
    """Labels x cells, with ones at each label's cells. A cell labelled -1 belongs to none."""
    cells = np.flatnonzero(label >= 0)
    entries = np.ones(len(cells), dtype=np.float32), (label[cells], cells)
    return sparse.csr_array(entries, shape=(label.max() + 1, len(label)))
