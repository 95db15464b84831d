"""The nearest-neighbour baselines."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from anndata import AnnData

from scimpeller._anndata.reading import has_space
from scimpeller._anndata.values import check_type
from scimpeller._evaluation.baselines import BASELINES
from scimpeller._features.gene_graph import GeneGraph
from scimpeller._runtime.checks import check_choice
from scimpeller.tl._run import Method, Options, impute_with


def impute_neighbors(
    adata: AnnData,
    *,
    method: str = "eknn",
    n_neighbors: int = 50,
    layer: str | None = None,
    use_raw: bool = False,
    scale: str | None = None,
    genes: Sequence[str] | None = None,
    spatial_key: str | None = "spatial",
    library_key: str | None = None,
    batch_key: str | None = None,
    lazy: bool | None = None,
    key_added: str = "imputed",
    rng: int | np.random.Generator | None = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Fill zeros from neighbours, as the baselines of Impeller's paper do. For comparison: they invent signal.

    Reads what :func:`impute` reads, and shares its other arguments. Writes ``layers["imputed"]``, the principal
    components as ``obsm["X_imputed"]``, and ``uns["imputed"]``.

    Parameters
    ----------
    method
        ``"eknn"`` averages the non-zero log values of the nearest cells in expression. ``"esnn"`` averages all their
        values, weighted by the neighbours that they share. ``"seknn"`` and ``"sesnn"`` add the spatial neighbours.
    n_neighbors
        Nearest cells in expression.

    Examples
    --------
    >>> import scimpeller as si
    >>> adata = si.datasets.tissue(n_cells=300, n_genes=100)
    >>> si.tl.impute_neighbors(adata, method="seknn", key_added="seknn")
    >>> "seknn" in adata.layers
    True
    """
    options = Options.among(
        locals() | {"objective": "published", "uncertainty": False, "smooth": False, "device": "cpu", "progress": False}
    )
    check_choice("method", method, BASELINES)
    check_type(adata)
    settings, spatial = GeneGraph(n_neighbors), method.startswith("se")
    if spatial and not has_space(adata, spatial_key):
        raise ValueError(f"method={method!r} needs coordinates. Name them with spatial_key, or use {method[1:]!r}.")
    options = replace(options, spatial_key=spatial_key if spatial else None)
    return impute_with(adata, options, Method(method, {"n_neighbors": n_neighbors}, settings))
