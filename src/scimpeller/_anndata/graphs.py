"""Stored graphs: reading and checking them, and laying ours out as squidpy and scanpy do."""

from dataclasses import asdict, fields
from functools import partial
from typing import Any

import numpy as np
from anndata import AnnData
from scipy import sparse
from scipy.spatial import KDTree

from scimpeller._anndata import keys
from scimpeller._anndata.containers import checked
from scimpeller._anndata.on_disk import loaded
from scimpeller._anndata.space import Space, could_be_positions, graph_keys, read_coordinates, usual_key
from scimpeller._features.gene_graph import GeneGraph
from scimpeller._graphs.adjacency import degrees, edges_of, unweighted
from scimpeller._graphs.spatial import edge_lengths, others_nearby

Entries = dict[str, dict[str, Any]]  # slot -> key -> value
# Marks a graph that a run wrote for itself, which the next run makes anew. It holds the graph's cells and edges.
_AUTOMATIC = "written_by_impute"


def spatial_entries(space: Space, distances: sparse.csr_array, automatic: bool, **params: Any) -> Entries:
    params = {"coord_type": "generic", "library_key": space.library_key, **params}
    return _entries(space.graph_keys, edges_of(distances), distances, params, automatic)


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
    n_cells, n_edges = loaded(record[_AUTOMATIC])
    return bool(n_cells == adata.n_obs and n_edges != getattr(loaded(graph), "nnz", -1))


def find_positions(adata: AnnData, key: str | None) -> str | None:
    """The key in obsm of the positions. The default may be absent, or stand for another; any other must be there."""
    if key is None or usual_key(adata, key) in adata.obsm:
        return key and usual_key(adata, key)
    if key != keys.SPATIAL:
        raise keys.missing_key("spatial_key", key, "obsm", adata.obsm)
    # squidpy does not note which coordinates it built a graph on.
    fitting = [
        (_relative_length(graph, coordinates), name)
        for graph in map(partial(_edges, adata), _users_spatial_graphs(adata))
        for name in adata.obsm
        if (coordinates := _as_positions(adata, name)) is not None and _fits(graph, coordinates)
    ]
    return min(fitting)[1] if fitting else None


def spatial_graph_keys(adata: AnnData, key: str) -> keys.GraphKeys:
    """Where the graph on `obsm[key]` is. Unless that has the usual name, the user may have put it under any key."""
    own = graph_keys(adata, key)
    if keys.SPATIAL in adata.obsm or is_users(adata, own) or (coordinates := _as_positions(adata, key)) is None:
        return own
    return next((names for names in _users_spatial_graphs(adata) if _fits(_edges(adata, names), coordinates)), own)


def stored_spatial_graph(adata: AnnData, key: str) -> sparse.csr_array | None:
    names = spatial_graph_keys(adata, key)
    return _edges(adata, names) if names.connectivities in adata.obsp and is_users(adata, names) else None


def check_spatial_graph(graph: sparse.csr_array, space: Space, names: keys.GraphKeys) -> None:
    name = f"obsp[{names.connectivities!r}]"
    where = "" if space.graph_keys.prefix == keys.SPATIAL else f", spatial_key={space.key!r}"
    first, second = graph.nonzero()
    if crossing := int((space.library[first] != space.library[second]).sum()):
        raise ValueError(
            f"The stored graph {name} joins sections by {crossing} edges. "
            f"Rebuild it: si.pp.spatial_graph(adata{where}, library_key={space.library_key!r})."
        )
    if not _fits(graph, space.coordinates, space.library):
        raise ValueError(
            f"The stored graph {name} no longer fits obsm[{space.key!r}]: its edges join distant cells, or most cells "
            f"have none. Rebuild it: si.pp.spatial_graph(adata{where})."
        )


def _edges(adata: AnnData, names: keys.GraphKeys) -> sparse.csr_array:
    return unweighted(checked(loaded(adata.obsp[names.connectivities])))


def _users_spatial_graphs(adata: AnnData) -> list[keys.GraphKeys]:
    """Under squidpy's default key, or marked by the coordinate type that it notes."""
    found = [keys.GraphKeys(key.removesuffix("_connectivities")) for key in adata.obsp]
    return [
        names
        for names in found
        if names.connectivities in adata.obsp
        and (names.prefix == keys.SPATIAL or "coord_type" in adata.uns.get(names.neighbors, {}).get("params", {}))
        and is_users(adata, names)
    ]


def _as_positions(adata: AnnData, key: str) -> np.ndarray | None:
    try:
        return read_coordinates(adata, key) if could_be_positions(adata.obsm[key]) else None
    except ValueError:
        return None


def _relative_length(graph: sparse.csr_array, coordinates: np.ndarray) -> float:
    """The mean edge, over the spread of the cells."""
    return float(np.nanmean(edge_lengths(graph, coordinates)) / np.nanstd(coordinates, axis=0).max())


def _fits(graph: sparse.csr_array, coordinates: np.ndarray, library: np.ndarray | None = None) -> bool:
    """Whether most cells have edges, and those join cells that lie near each other."""
    located = np.isfinite(coordinates).all(1)
    in_largest = True if library is None else library == np.bincount(library[located]).argmax()
    cells = np.flatnonzero(located & in_largest)
    if np.mean(degrees(graph)[located] > 0) < 0.5:
        return False
    if len(cells) <= 10:
        return True
    k = int(np.clip(np.ceil(graph.nnz / len(located)), 6, len(cells) - 1))
    distances = others_nearby(KDTree(coordinates[cells]), k, np.arange(0, len(cells), len(cells) // 2000 + 1))[0]
    lengths = edge_lengths(graph, coordinates)[np.isin(graph.nonzero()[0], cells)]
    # Sections that the graph keeps apart may still share this library's coordinates, hence the wide margin.
    return not np.mean(lengths > 4 * np.quantile(distances[:, -1], 0.9)) > 0.1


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
