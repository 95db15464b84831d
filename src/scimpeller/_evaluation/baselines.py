"""The neighbour averages that Impeller's paper compares with."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scimpeller._features.components import principal_components
from scimpeller._features.gene_graph import GeneGraph
from scimpeller._features.log_counts import log_values
from scimpeller._graphs.adjacency import from_table
from scimpeller._graphs.neighbors import nearest_within
from scimpeller._matrix.data import Data
from scimpeller._matrix.operations import measured, with_data
from scimpeller._pipeline.outcome import Outcome
from scimpeller._runtime.products import product

BASELINES = ("eknn", "esnn", "seknn", "sesnn")


@dataclass(frozen=True)
class NeighborMean:
    """Fills zeros with the weighted mean of the neighbours' log values: of their non-zero ones, or of all."""

    graph: sparse.csr_array
    log_factor: np.ndarray
    step: np.ndarray
    non_zero_only: bool

    def of_genes(self, counts: sparse.csc_array, genes: np.ndarray) -> list[np.ndarray]:
        own = log_values(measured(counts), self.log_factor).toarray(order="C")
        counted = own > 0 if self.non_zero_only else ~np.isnan(counts.toarray(order="C"))
        mean = product(self.graph, own) / np.maximum(product(self.graph, counted), 1e-12)
        return [np.expm1(np.where(own > 0, own, mean)) * (self.step / self.log_factor).astype(np.float32)[:, None]]


def shared_neighbors(graph: sparse.csr_array) -> sparse.csr_array:
    """`graph` with each edge weighted by the Jaccard index of its ends' neighbourhoods, themselves included."""
    closed = graph + sparse.eye_array(graph.shape[0], dtype=np.float32, format="csr")
    size, (first, second) = np.diff(closed.indptr), graph.nonzero()
    parts = zip(*(np.array_split(ends, len(ends) // 2**18 + 1) for ends in (first, second)))
    both = np.concatenate([(closed[a] * closed[b]).sum(1) for a, b in parts])
    return with_data(graph, (both / (size[first] + size[second] - both)).astype(np.float32))


def average_neighbors(data: Data, method: str, settings: GeneGraph, seed: int) -> Outcome:
    components = principal_components(data, settings, seed)
    graph = from_table(
        nearest_within(components, settings.n_neighbors, data.batch, np.ones(data.n_cells, dtype=bool))[0]
    )
    if data.spatial_graph is not None:
        graph = graph.maximum(data.spatial_graph)
    by_sharing = method.endswith("snn")
    return Outcome(
        NeighborMean(shared_neighbors(graph) if by_sharing else graph, data.log_factor, data.step, not by_sharing),
        components,
        {},
    )
