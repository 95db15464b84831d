"""Telling whether groups of cells are separate sections laid over one another."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from scimpeller._graphs.spatial import others_nearby

_PROBES = 20_000  # cells that are looked at
# Groups overlap if this share of their cells' neighbours lies in another group, and the z-score passes this.
_MIN_CROSSING = 0.15
_MIN_Z = 6.0


@dataclass(frozen=True)
class Probes:
    """Some cells and their eight nearest neighbours."""

    cells: np.ndarray
    neighbors: np.ndarray

    def crossing(self, group: np.ndarray) -> np.ndarray:
        return group[self.neighbors] != group[self.cells, None]

    def intermixed(self, group: np.ndarray) -> bool:
        return bool(self.crossing(group).mean() >= _MIN_CROSSING)

    def evidence(self, group: np.ndarray) -> float:
        """A z-score, or 0 if the groups do not evidently overlap.

        Cells of one section keep their distance and cells of two do not, so between sections the nearest neighbour
        is in the other group more often than neighbours 4 to 8. Between cell types it is the other way round.
        """
        crossing = self.crossing(group)
        excess = crossing[:, 0] - crossing[:, 3:].mean(1)
        z = excess.mean() * np.sqrt(len(excess)) / (excess.std() + 0.05)
        return float(z) if z > _MIN_Z and crossing.mean() >= _MIN_CROSSING else 0.0


def probe(coordinates: np.ndarray) -> Probes | None:
    """None if there are too few cells to tell."""
    located = np.flatnonzero(np.isfinite(coordinates).all(1))
    if len(located) < 40:
        return None
    cells = np.random.default_rng(0).permutation(len(located))[:_PROBES]
    distance, index = others_nearby(KDTree(coordinates[located], balanced_tree=False), 8, cells)
    # A few repeated coordinates happen within a section; only a lattice laid on itself repeats most of them.
    kept = distance[:, 0] > 0 if np.mean(distance[:, 0] == 0) < 0.4 else slice(None)
    return Probes(located[cells[kept]], located[index[kept]])


def covers_areas(coordinates: np.ndarray, group: np.ndarray) -> bool:
    """Whether the largest group extends over an area, as a section is and a row or column of a lattice is not."""
    points = coordinates[(group == np.bincount(group + 1).argmax() - 1) & np.isfinite(coordinates).all(1)]
    variances = np.linalg.eigvalsh(np.cov(points.T)) if len(points) > 2 else np.zeros(2)
    return bool(variances[-2] > 1e-3 * variances[-1])
