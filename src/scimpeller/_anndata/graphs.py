"""Stored graphs: reading and checking them, and laying ours out as squidpy and scanpy do."""

from dataclasses import asdict, fields
from typing import Any

import numpy as np
from anndata import AnnData
from scipy import sparse
from scipy.spatial import KDTree

from scimpeller._anndata import keys
from scimpeller._anndata.containers import checked
from scimpeller._anndata.space import Space
from scimpeller._features.gene_graph import GeneGraph
from scimpeller._graphs.adjacency import degrees, edges_of, unweighted
from scimpeller._graphs.spatial import edge_lengths, others_nearby

Entries = dict[str, dict[str, Any]]  # slot -> key -> value
# Marks a graph that a run wrote for itself, which the next run makes anew. It holds the graph's cells and edges.
_AUTOMATIC = "written_by_impute"


def spatial_entries(space: Space, distances: sparse.csr_array, automatic: bool, **params: Any) -> Entries:
    params = {"coord_type": "generic", "transform": None, "library_key": space.library_key, **params}
    return _entries(
        keys.GraphKeys(space.key),
        edges_of(distances),
        distances,
        params,
        automatic,
    )


def gene_entries(distances: sparse.csr_array, settings: GeneGraph, use_rep: str, automatic: bool) -> Entries:
    directed = edges_of(distances)
    params = {name: value for name, value in asdict(settings).items() if value is not None}
    params |= {"method": "umap", "metric": "euclidean", "use_rep": use_rep}
    return _entries(keys.GENE_GRAPH, directed.maximum(directed.T), distances, params, automatic)


def _entries(
    names: keys.GraphKeys, edges: sparse.csr_array, distances: sparse.csr_array, params: dict[str, Any], automatic: bool
) -> Entries:
    record = {"connectivities_key": names.connectivities, "distances_key": names.distances, "params": params}
    if automatic:
        record[_AUTOMATIC] = np.array([edges.shape[0], edges.nnz])
    # scanpy and squidpy take sparse matrices, and not all their functions take sparse arrays.
    matrices = {
        names.connectivities: sparse.csr_matrix(edges),
        names.distances: sparse.csr_matrix(distances, copy=True),
    }
    return {"obsp": matrices, "uns": {names.neighbors: record}}


def is_users(adata: AnnData, names: keys.GraphKeys) -> bool:
    """Whether a graph is stored that an earlier run did not write for itself."""
    record = adata.uns.get(names.neighbors, {})
    graph = adata.obsp.get(record.get("connectivities_key", names.connectivities))
    if graph is None or _AUTOMATIC not in record:
        return graph is not None
    n_cells, n_edges = record[_AUTOMATIC]
    return bool(n_cells == adata.n_obs and n_edges != getattr(graph, "nnz", -1))


def stored_spatial_graph(adata: AnnData, key: str) -> sparse.csr_array | None:
    names = keys.GraphKeys(key)
    return (
        unweighted(checked(adata.obsp[names.connectivities]))
        if names.connectivities in adata.obsp and is_users(adata, names)
        else None
    )


def check_spatial_graph(graph: sparse.csr_array, space: Space) -> None:
    name = f"obsp[{keys.GraphKeys(space.key).connectivities!r}]"
    first, second = graph.nonzero()
    if crossing := int((space.library[first] != space.library[second]).sum()):
        raise ValueError(
            f"The stored graph {name} joins sections by {crossing} edges. "
            f"Rebuild it: si.pp.spatial_graph(adata, library_key={space.library_key!r})."
        )
    located = np.isfinite(space.coordinates).all(1)
    cells = np.flatnonzero(located & (space.library == np.bincount(space.library[located]).argmax()))
    fits = np.mean(degrees(graph)[located] > 0) >= 0.5
    if fits and len(cells) > 10:
        k = int(np.clip(np.ceil(graph.nnz / len(located)), 6, len(cells) - 1))
        reach = others_nearby(KDTree(space.coordinates[cells]), k, np.arange(0, len(cells), len(cells) // 2000 + 1))[0][
            :, -1
        ]
        lengths = edge_lengths(graph, space.coordinates)[np.isin(first, cells)]
        # Sections that the graph keeps apart may still share this library's coordinates, hence the wide margin.
        fits = not np.mean(lengths > 4 * np.quantile(reach, 0.9)) > 0.1
    if not fits:
        raise ValueError(
            f"The stored graph {name} no longer fits obsm[{space.key!r}]: its edges join distant cells, or most cells "
            "have none. Rebuild it: si.pp.spatial_graph(adata)."
        )


def stored_gene_graph(adata: AnnData, default: GeneGraph) -> tuple[GeneGraph, sparse.csr_array | None]:
    """The stored graph's settings; its edges only if it was built on an embedding, since ours are built per fold."""
    if not is_users(adata, keys.GENE_GRAPH):
        return default, None
    record = adata.uns.get(keys.GENE_GRAPH.neighbors, {})
    params = record.get("params", {})
    if params.get("use_rep") != "X":
        key = record.get("distances_key", keys.GENE_GRAPH.distances)
        edges = sparse.csr_array(checked(adata.obsp[key if key in adata.obsp else keys.GENE_GRAPH.connectivities]))
        return default, unweighted(edges_of(edges))
    chosen = {field.name: np.asarray(params[field.name]).item() for field in fields(GeneGraph) if field.name in params}
    return GeneGraph(**chosen), None
