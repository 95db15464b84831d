"""From an object to all that the pipeline needs."""

from dataclasses import dataclass

import numpy as np
from anndata import AnnData

from scimpeller._anndata.graphs import (
    Entries,
    check_spatial_graph,
    find_positions,
    spatial_entries,
    spatial_graph_keys,
    stored_gene_graph,
    stored_spatial_graph,
)
from scimpeller._anndata.on_disk import with_annotations_loaded
from scimpeller._anndata.space import Space, group_codes, read_space
from scimpeller._anndata.values import Source, Values, read_values
from scimpeller._features.gene_graph import GeneGraph
from scimpeller._graphs.adjacency import edges_of, induced
from scimpeller._graphs.spatial import spatial_distances, touching
from scimpeller._matrix.data import Data
from scimpeller._matrix.panels import common_genes, measures_just
from scimpeller._runtime.progress import stage

_PUBLISHED_TOTAL = 1e4


@dataclass(frozen=True)
class Reading:
    values: Values
    data: Data
    gene_graph: GeneGraph
    spatial_key: str | None
    library_key: str | None
    batch_key: str | None
    new_spatial_graph: Entries
    space: Space | None


def has_space(adata: AnnData, spatial_key: str | None) -> bool:
    return find_positions(adata, spatial_key) is not None


@stage("Reading")
def read(
    adata: AnnData,
    source: Source,
    spatial_key: str | None = None,
    library_key: str | None = None,
    batch_key: str | None = None,
    gene_graph: GeneGraph | None = None,
    keep_reads: bool = False,
) -> Reading:
    """With `gene_graph`, the default settings, a stored gene graph is read too."""
    adata = with_annotations_loaded(adata)
    space, graph, entries = None, None, {}
    group_codes(adata, "library_key", library_key)
    if (spatial_key := find_positions(adata, spatial_key)) is not None:
        graph = stored_spatial_graph(adata, spatial_key)
        space = read_space(adata, spatial_key, library_key, graph)
        library_key = space.library_key
        if graph is not None:
            check_spatial_graph(graph, space, spatial_graph_keys(adata, spatial_key))
    batch_key = batch_key or library_key
    batch = group_codes(adata, "batch_key", batch_key)
    settings, fixed = (GeneGraph(), None) if gene_graph is None else stored_gene_graph(adata, gene_graph)

    values = read_values(adata, source, keep_reads)
    if space is not None and graph is None:
        distances = spatial_distances(space.coordinates, space.library)
        entries = spatial_entries(space, distances, automatic=True, n_neighs=6, radius=None)
        graph = edges_of(distances)
    batch = np.unique(batch[values.cells], return_inverse=True)[1].astype(np.int32)
    common = common_genes(values.counts, values.n_missing)
    is_logged = len(values.scale.transform.log_bases) == 1
    data = Data(
        counts=values.counts,
        total=values.total,
        n_stored=values.n_stored,
        step=values.step,
        common=common,
        measures_common=measures_just(values.counts, common, values.n_missing),
        log_factor=(values.step if is_logged else _PUBLISHED_TOTAL / values.total).astype(np.float32),
        batch=batch,
        n_batches=int(batch.max()) + 1,
        has_counts=values.scale.kind != "continuous",
        spatial_graph=None if graph is None else induced(graph, values.cells),
        touching=None if graph is None or space is None else induced(touching(graph, space.coordinates), values.cells),
        fixed_gene_graph=None if fixed is None else induced(fixed, values.cells),
    )
    spatial_key = None if graph is None else spatial_key
    return Reading(values, data, settings, spatial_key, library_key, batch_key, entries, space)
