"""From counts to the features and graphs that an encoder sees."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scimpeller._features.basis import Basis
from scimpeller._features.gene_graph import SEARCH_DIMENSIONS, GeneGraph
from scimpeller._features.sample import Cells
from scimpeller._graphs.adjacency import edges_of, extremes, smooth
from scimpeller._graphs.neighbors import nearest_within
from scimpeller._matrix.data import Data
from scimpeller._matrix.operations import measured
from scimpeller._matrix.split import TEST, Split

# So many leading components tell which kinds of cell touch a cell. A mean over neighbours would blur that.
_CONTACT_COMPONENTS = 8


@dataclass(frozen=True)
class View:
    """Cells as one set of molecules shows them."""

    features: np.ndarray  # cells x (components, their extremes among touching cells, log depth)
    gene_graph: sparse.csr_array
    spatial_graph: sparse.csr_array | None


@dataclass(frozen=True)
class FeatureMap:
    """From counts to features: one basis and one scaling for all folds."""

    basis: Basis
    scale: np.ndarray
    gene_graph: GeneGraph

    def view(self, components: np.ndarray, depth: np.ndarray, cells: Cells) -> tuple[View, sparse.csr_array | None]:
        """The view of cells with these projected counts, and the distances behind its gene graph."""
        n_contact = (len(self.scale) - components.shape[1] - 1) // 2
        features = _unscaled(self.basis, components, depth, cells, n_contact)
        graph, distances = cells.fixed_gene_graph, None
        if graph is None:
            # Without any component above noise, depth is all that tells cells apart.
            points = features[:, : min(self.basis.n_own, SEARCH_DIMENSIONS)] if self.basis.n_own else features[:, -1:]
            index, distance = nearest_within(points, self.gene_graph.n_neighbors, cells.batch, cells.reference)
            distances = self.gene_graph.distances(index, distance)
            graph = edges_of(distances)
        features *= self.scale
        return View(features, graph, cells.spatial_graph), distances


def fit_feature_map(
    basis: Basis, components: np.ndarray, depth: np.ndarray, cells: Cells, gene_graph: GeneGraph
) -> FeatureMap:
    """Scale the features halfway to unit variance, so that strong components lead without drowning the rest."""
    n_contact = 0 if cells.touching is None else min(basis.n_own, _CONTACT_COMPONENTS)
    sd = _unscaled(basis, components, depth, cells, n_contact).std(0) + 1e-3
    scale = np.ones_like(sd)
    for part in (slice(basis.n_own), slice(basis.n_own, -1)):
        if len(sd[part]):
            scale[part] = sd[part] ** -0.5
            scale[part] *= 0.5 / np.sqrt(np.mean((sd[part] * scale[part]) ** 2))
    return FeatureMap(basis, scale, gene_graph)


def project_all(data: Data, basis: Basis, without: Split | None = None) -> tuple[np.ndarray, np.ndarray]:
    """All cells' components and depth, from all molecules or `without` a split's test share."""
    components, depth = zip(*data.counts.by_cells(_project, basis, data.common.astype(np.float32), without))
    return np.concatenate(components), np.concatenate(depth)


def _project(
    block: sparse.csc_array, cells: slice, basis: Basis, common: np.ndarray, without: Split | None
) -> tuple[np.ndarray, np.ndarray]:
    depth = measured(block) @ common
    if without is not None:
        block = without.test_and_rest(block, cells)[1]
        depth = without.depth(measured(block) @ common, 1 - TEST, depth)
    return basis.project(block[:, basis.genes], depth), depth


def _unscaled(basis: Basis, components: np.ndarray, depth: np.ndarray, cells: Cells, n_contact: int) -> np.ndarray:
    contact = [] if cells.touching is None or not n_contact else [extremes(cells.touching, components[:, :n_contact])]
    log_depth = np.log((depth + 1) / (basis.typical_depth + 1)).astype(np.float32)
    features = np.column_stack([components, *contact, log_depth])
    if cells.spatial_graph is not None and components.shape[1] > basis.n_own:
        features[:, basis.n_own : components.shape[1]] = smooth(cells.spatial_graph, components[:, basis.n_own :])
    return features
