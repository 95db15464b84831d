"""The cells that a cell's molecules may have come from."""

from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from scimpeller._graphs.spatial import others_nearby
from scimpeller._runtime.workers import spans

# The first so many neighbours are each a source. All of them together are one more: the wide background.
N_NEAR = 8
N_WIDE = 40
# In it, the nearest counts about five times as much as the farthest.
WIDE_WEIGHTS = special.softmax(-np.arange(N_WIDE, dtype=np.float32) / 25)
# On a lattice, the middle half of the distances to the nearest spot lies within this part of their median.
_REGULAR = 0.06
_CELLS_AT_ONCE = 2**17


@dataclass(frozen=True)
class Surroundings:
    """Of some cells, nearest first. A cell that has none is its own neighbour, infinitely far away."""

    cells: np.ndarray
    neighbors: np.ndarray  # cells x N_WIDE
    distance: np.ndarray  # cells x N_NEAR, in the section's median distance between nearest cells
    is_lattice: bool

    def __getitem__(self, rows: slice | np.ndarray) -> "Surroundings":
        return Surroundings(self.cells[rows], self.neighbors[rows], self.distance[rows], self.is_lattice)

    @property
    def known(self) -> np.ndarray:
        return np.isfinite(self.distance[:, 0])

    def wide_parts(self, total: np.ndarray) -> np.ndarray:
        """Cells x N_WIDE: each neighbour's part in the wide background."""
        weights = total[self.neighbors] * WIDE_WEIGHTS
        return weights / weights.sum(1, keepdims=True)

    def by_group(self, molecules: np.ndarray, row: np.ndarray, group: np.ndarray, n_rows: int) -> np.ndarray:
        """Rows x groups: the cells x neighbours `molecules`, summed by each cell's `row` and the giver's `group`."""
        n_groups = group.max() + 1
        place = row[:, None] * n_groups + group[self.neighbors[:, : molecules.shape[1]]]
        return np.bincount(place.ravel(), molecules.ravel(), n_rows * n_groups).reshape(n_rows, n_groups)


def surroundings(coordinates: np.ndarray, library: np.ndarray, cells: np.ndarray) -> Surroundings:
    """Of the sorted `cells`. Those without a position, or in a section too small to surround them, have none."""
    located, on_lattice = np.isfinite(coordinates).all(1), 0
    neighbors = np.repeat(cells.astype(np.int32)[:, None], N_WIDE, axis=1)
    distance = np.full((len(cells), N_NEAR), np.inf, np.float32)
    for code in np.unique(library[cells]):
        in_section = located & (library == code)
        members, rows = np.flatnonzero(in_section), np.flatnonzero(in_section[cells])
        if len(members) <= N_WIDE or not len(rows):
            continue
        tree = KDTree(coordinates[members], balanced_tree=False)
        for part in spans(len(rows), _CELLS_AT_ONCE):
            lengths, index = others_nearby(tree, N_WIDE, np.searchsorted(members, cells[rows[part]]))
            neighbors[rows[part]], distance[rows[part]] = members[index], lengths[:, :N_NEAR]
        low, spacing, high = np.quantile(distance[rows, 0], [0.25, 0.5, 0.75])
        distance[rows] /= spacing or 1
        on_lattice += len(rows) * (high - low < _REGULAR * spacing)
    return Surroundings(cells, neighbors, distance, bool(on_lattice > len(cells) / 2))
