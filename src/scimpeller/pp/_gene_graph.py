"""The expression-similarity graph."""

import numpy as np
from anndata import AnnData

from scimpeller._anndata import keys
from scimpeller._anndata.graphs import gene_entries
from scimpeller._anndata.reading import read
from scimpeller._anndata.results import check_writable, deliver, for_all_cells
from scimpeller._anndata.values import locate
from scimpeller._features.components import principal_components
from scimpeller._features.gene_graph import GeneGraph
from scimpeller._graphs.neighbors import nearest
from scimpeller._runtime.checks import as_seed
from scimpeller._runtime.workers import use_threads


def gene_graph(
    adata: AnnData,
    *,
    n_neighbors: int = GeneGraph.n_neighbors,
    n_top_genes: int = GeneGraph.n_top_genes,
    n_pcs: int | None = None,
    prune: bool = False,
    use_rep: str | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    scale: str | None = None,
    rng: int | np.random.Generator | None = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Join each cell to the cells most like it (Impeller, eq. 2): exactly up to 4,096 cells, approximately above.

    Reads the counts, or ``obsm[use_rep]``. Writes ``obsp["gene_distances"]``, its symmetric pattern as
    ``obsp["gene_connectivities"]``, and ``uns["gene_neighbors"]``, which scanpy takes as ``neighbors_key``.

    :func:`scimpeller.tl.impute` takes this graph's settings and builds its own for each fold, since these edges have
    seen the molecules that it holds out. A graph from ``use_rep`` is used as it is, and the scores are then marked
    optimistic.

    Parameters
    ----------
    n_top_genes
        The number of highly variable genes.
    n_pcs
        Their principal components in which distances are taken. By default those that stand above sampling noise.
    prune
        Drop neighbours beyond the mean plus one standard deviation of a cell's distances, as scGAEGAT does.
    use_rep
        An embedding in ``obsm`` to use instead, such as ``"X_pca_harmony"``.

    Examples
    --------
    >>> import scimpeller as si
    >>> adata = si.datasets.cells(n_cells=300, n_genes=100)
    >>> si.pp.gene_graph(adata, n_neighbors=10)
    >>> adata.obsp["gene_distances"].nnz
    3000
    """
    check_writable(adata, copy)
    settings, cells = GeneGraph(n_neighbors, n_top_genes, n_pcs, prune), np.arange(adata.n_obs)
    with use_threads(n_jobs):
        if use_rep in (None, "X"):
            reading = read(adata, locate(adata, layer, use_raw, scale))
            points, cells = principal_components(reading.data, settings, as_seed(rng)), reading.values.cells
        elif use_rep not in adata.obsm:
            raise keys.missing_key("use_rep", use_rep, "obsm", adata.obsm)
        elif not np.isfinite(points := np.asarray(adata.obsm[use_rep], dtype=float)[:, :n_pcs]).all():
            raise ValueError(
                f"obsm[{use_rep!r}] holds NaN or infinite values. Drop those cells, or use another embedding."
            )
        index, distance = nearest(points - points.mean(0), n_neighbors, n_probes=32)
    distances = settings.distances(index, distance)
    return deliver(
        adata, gene_entries(for_all_cells(distances, cells, adata.n_obs), settings, use_rep or "X", False), copy
    )
