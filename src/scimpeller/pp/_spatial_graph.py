"""The spatial graph."""

from anndata import AnnData

from scimpeller._anndata.graphs import spatial_entries
from scimpeller._anndata.results import check_writable, deliver
from scimpeller._anndata.space import read_space
from scimpeller._graphs.spatial import spatial_distances
from scimpeller._runtime.checks import check_integer, check_positive
from scimpeller._runtime.workers import use_threads


def spatial_graph(
    adata: AnnData,
    *,
    radius: float | None = None,
    n_neighbors: int | None = None,
    spatial_key: str = "spatial",
    library_key: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Join cells that lie near each other, in 2D or 3D.

    The default needs no units: the six nearest cells and their ties, less the edges that are long for their
    surroundings, so that holes are not bridged and outliers stay alone.

    Reads ``obsm[spatial_key]``. Writes ``obsp["spatial_connectivities"]``, ``obsp["spatial_distances"]`` and
    ``uns["spatial_neighbors"]``, as squidpy does. The graph is symmetric.

    Parameters
    ----------
    radius
        Join all cells within this distance instead, in the units of the coordinates (Impeller, eq. 1).
    n_neighbors
        Join each cell to this many nearest cells instead, however far.
    library_key
        The column of ``obs`` that names sections. Edges never cross them.

    Examples
    --------
    >>> import scimpeller as si
    >>> adata = si.datasets.tissue(n_cells=400, n_genes=50, n_sections=2)
    >>> si.pp.spatial_graph(adata, library_key="section")
    >>> adata.obsp["spatial_connectivities"].shape
    (400, 400)
    """
    if radius is not None and n_neighbors is not None:
        raise ValueError("Pass radius or n_neighbors, not both.")
    if radius is not None:
        check_positive("radius", radius)
    if n_neighbors is not None:
        check_integer("n_neighbors", n_neighbors)
    check_writable(adata, copy)
    with use_threads(n_jobs):
        space = read_space(adata, spatial_key, library_key)
        distances = spatial_distances(space.coordinates, space.library, n_neighbors=n_neighbors, radius=radius)
    return deliver(adata, spatial_entries(space, distances, False, n_neighs=n_neighbors or 6, radius=radius), copy)
