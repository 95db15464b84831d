"""The pairs of cells that count as near each other, from touching neighbours to quarters of a section.

A set of pairs is a symmetric matrix K of zeros and ones, with an empty diagonal.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scimpeller._questions.strata import crossed, membership
from scimpeller._runtime.jit import kernel
from scimpeller._runtime.products import product

_SMALLEST_PATCH = 10  # cells; the neighbours stand for anything smaller


@dataclass(frozen=True)
class Neighbors:
    """The edges of the spatial graph."""

    upper: sparse.csr_array  # each edge once

    def times(self, values: np.ndarray) -> np.ndarray:
        """K @ values."""
        return product(self.upper, values) + product(self.upper.T, values)

    def agreement(self, values: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """x' K x for each column x."""
        return 2 * column_dots(values, product(self.upper, values))

    def between(self, weights: sparse.csr_array) -> sparse.csr_array:
        """W K W', for sparse rows W over the cells."""
        half = weights @ self.upper @ weights.T
        return half + half.T


@dataclass(frozen=True)
class Patches:
    """All pairs within each patch: K = P'P - I."""

    members: sparse.csr_array  # P, patches x cells

    def times(self, values: np.ndarray) -> np.ndarray:
        return product(self.members.T.tocsr(), product(self.members, values)) - values

    def agreement(self, values: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """`squares` is x'x, which all sizes of patch share."""
        sums = product(self.members, values)
        return column_dots(sums, sums) - squares

    def between(self, weights: sparse.csr_array) -> sparse.csr_array:
        sums = weights @ self.members.T
        return sums @ sums.T - weights @ weights.T


Pairs = Neighbors | Patches


def near_pairs(graph: sparse.csr_array, coordinates: np.ndarray, section: np.ndarray) -> list[Pairs]:
    """The neighbours, and then patches from the smallest to the largest, each four times the one before."""
    located = np.isfinite(coordinates).all(1)
    # A cell without a position is a patch of its own, and so in no pair.
    patch = crossed(np.where(located, section, section.max() + np.cumsum(~located)))
    xy, patches = np.where(located[:, None], coordinates, 0), list[Pairs]()
    while np.bincount(patch).max() >= 4 * _SMALLEST_PATCH:
        patch = _halved(_halved(patch, xy), xy)
        patches.insert(0, Patches(membership(patch)))
    return [Neighbors(sparse.triu(graph.maximum(graph.T), 1, format="csr")), *patches]


def _halved(patch: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """Each patch that is large enough cut at its median, across its longest axis."""
    members, sizes = membership(patch), np.bincount(patch)
    centred = xy - (members @ xy / sizes[:, None])[patch]
    longest = (members @ centred**2).argmax(1)[patch]
    # On a lattice many cells lie on the median; the other axes decide for them.
    along = centred[np.arange(len(xy)), longest] + 1e-6 * centred.sum(1)
    rank = np.empty(len(xy), dtype=np.int64)
    rank[np.lexsort([along, patch])] = np.arange(len(xy)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return crossed(patch, (rank >= sizes[patch] // 2) & (sizes[patch] >= 2 * _SMALLEST_PATCH))


def column_dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The sum of first * second down each column, in float64."""
    out = np.zeros(first.shape[1])
    _add_products(np.ascontiguousarray(first), np.ascontiguousarray(second), out)
    return out


@kernel
def _add_products(first: np.ndarray, second: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(first)):
        left, right = first[row], second[row]
        for column in range(len(out)):
            out[column] += left[column] * right[column]
