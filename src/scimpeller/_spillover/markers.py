"""Pairs of genes that no cell should have both of."""

from itertools import combinations

import numpy as np
from scipy import sparse

# Each gene of a pair has at most this part of its level in the type that the other marks.
_EXCLUSIVE = 0.1
_N_PAIRS = 3


def exclusive_pairs(counts: sparse.csc_array, profiles: np.ndarray) -> np.ndarray:
    """Pairs x 2 genes: the best markers of two types, taking first those that most cells have both of."""
    typical = np.median(profiles, axis=0) + 1e-9
    # A strong gene that other types have too is no marker.
    markers = (profiles * np.log((profiles + 1e-9) / typical) * (typical < _EXCLUSIVE * profiles).clip(1e-3)).argmax(1)
    level = profiles[:, markers] / (profiles[np.arange(len(markers)), markers] + 1e-30)  # types x markers
    has = (counts[:, markers].toarray() >= 2).astype(np.float32)
    together, leak = has.T @ has, np.maximum(level, level.T)
    pairs: list[list[int]] = []
    # Where no markers are exclusive, the nearest to it are taken.
    for pair in sorted(combinations(range(len(markers)), 2), key=lambda p: (max(leak[p], _EXCLUSIVE), -together[p])):
        genes = markers[list(pair)].tolist()
        if genes[0] != genes[1] and not np.isin(genes, pairs).any() and (leak[pair] <= _EXCLUSIVE or not pairs):
            pairs.append(genes)
    return np.array(pairs[:_N_PAIRS], dtype=int).reshape(-1, 2)
