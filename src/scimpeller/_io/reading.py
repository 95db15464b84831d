"""From an object to all that the pipeline needs."""

from dataclasses import dataclass

import numpy as np
from anndata import AnnData

from scimpeller._graphs.adjacency import edges_of, induced
from scimpeller._graphs.spatial import spatial_distances
from scimpeller._io import keys
from scimpeller._io.graphs import Entries, check_spatial_graph, spatial_entries, stored_gene_graph, stored_spatial_graph
from scimpeller._io.space import group_codes, read_space
from scimpeller._io.values import MIN_GENES, Source, Values, read_values
from scimpeller._pipeline.data import Data, GeneGraph
from scimpeller._runtime.workers import begin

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


def has_space(adata: AnnData, spatial_key: str | None) -> bool:
    """The default key may be absent; any other must be there."""
    if spatial_key not in (None, keys.SPATIAL) and spatial_key not in adata.obsm:
        raise keys.missing_key("spatial_key", spatial_key, "obsm", adata.obsm)
    return spatial_key is not None and spatial_key in adata.obsm


def read(
    adata: AnnData,
    source: Source,
    spatial_key: str | None = None,
    library_key: str | None = None,
    batch_key: str | None = None,
    gene_graph: GeneGraph | None = None,
) -> Reading:
    """With `gene_graph`, the default settings, a stored gene graph is read too."""
    graph, entries, distances = None, {}, None
    group_codes(adata, "library_key", library_key)
    if spatial_key is not None and has_space(adata, spatial_key):
        graph = stored_spatial_graph(adata, spatial_key)
        space = read_space(adata, spatial_key, library_key, graph)
        library_key = space.library_key
        if graph is None:
            distances = begin(spatial_distances, space.coordinates, space.library)
        else:
            check_spatial_graph(graph, space)
    batch_key = batch_key or library_key
    batch = group_codes(adata, "batch_key", batch_key)
    settings, fixed = (GeneGraph(), None) if gene_graph is None else stored_gene_graph(adata, gene_graph)

    values = read_values(adata, source)
    if distances is not None:
        entries = spatial_entries(space, distances.result(), automatic=True, n_neighs=6, radius=None)
        graph = edges_of(distances.result())
    batch = np.unique(batch[values.cells], return_inverse=True)[1].astype(np.int32)
    data = Data(
        counts=values.counts,
        total=values.total,
        n_stored=values.n_stored,
        common=_common_genes(values),
        log_factor=values.step if values.scale.log_base else (_PUBLISHED_TOTAL / values.total).astype(np.float32),
        batch=batch,
        n_batches=int(batch.max()) + 1,
        whole_entries=values.scale.kind == "continuous",
        spatial_graph=None if graph is None else induced(graph, values.cells),
        fixed_gene_graph=None if fixed is None else induced(fixed, values.cells),
    )
    return Reading(values, data, settings, None if graph is None else spatial_key, library_key, batch_key, entries)


def _common_genes(values: Values) -> np.ndarray:
    """The genes that all panels share. Stray NaN here and there does not exclude a gene."""
    missing = values.n_missing / len(values.cells)
    least = np.sort(missing)[MIN_GENES - 1]
    if least > 0.25:
        raise ValueError(
            f"Fewer than {MIN_GENES} genes are measured in most cells, so nothing links the panels (NaN means not "
            "measured). Impute them separately, or use zeros for genes that were measured and not detected."
        )
    return missing <= (0 if not least and (missing == 0).mean() > 0.02 else 2 * np.quantile(missing, 0.02) + 0.05)
