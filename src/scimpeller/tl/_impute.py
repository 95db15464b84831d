"""The imputing functions."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
from anndata import AnnData

from scimpeller._anndata.reading import has_space
from scimpeller._anndata.values import check_type
from scimpeller._pipeline.methods import METHODS, default_gene_graph
from scimpeller.tl._model import Model
from scimpeller.tl._run import Method, Options, impute_with, resolve_method


def impute(
    adata: AnnData,
    *,
    method: str = "auto",
    model: Model | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    scale: str | None = None,
    genes: Sequence[str] | None = None,
    spatial_key: str | None = "spatial",
    library_key: str | None = None,
    batch_key: str | None = None,
    objective: str = "molecules",
    uncertainty: bool = False,
    smooth: bool = False,
    lazy: bool | None = None,
    key_added: str = "imputed",
    rng: int | np.random.Generator | None = 0,
    device: str = "auto",
    n_jobs: int | None = None,
    progress: bool | None = None,
    copy: bool = False,
    **settings: Any,
) -> AnnData | None:
    """Estimate the expression behind the counts.

    Reads counts, raw or normalised, logged or not, and the coordinates if there are any. A stored spatial graph is
    used, and so are the settings of a stored gene graph.

    Parameters
    ----------
    adata
        Cells x genes. NaN means that an entry was not measured.
    method
        ``"impeller"`` or ``"gaegat"``. ``"auto"`` is Impeller, on the gene graph alone if there are no coordinates.
    model
        A model from :func:`fit`, to apply without training. Genes that it does not know keep their observed values.
    layer, use_raw
        Where the values are, if not in ``X``. With ``use_raw``, all of ``raw``'s genes are learned from.
    scale
        What the values are, for when that cannot be told from them. ``"counts"`` takes each unit for one molecule,
        and ``"reads"`` for one of several copies. ``"linear"``, ``"log1p"``, ``"log2"``, ``"log10"`` and ``"sqrt"``
        name what was last done to them; any counts behind that are still recovered.
    genes
        Write nothing, and return a new object with just these genes. Only their columns are allocated.
    spatial_key
        The coordinates in ``obsm``; ``None`` turns space off. Without ``"spatial"``, ``"X_spatial"`` is used.
    library_key
        The column of ``obs`` that names sections. Spatial edges never cross them.
    batch_key
        The column that names samples, by default the libraries. The embedding mixes them; the layer keeps their
        differences.
    objective
        ``"molecules"`` learns to predict held-out molecules. ``"published"`` uses the paper's loss, for comparison
        with it, and keeps neither totals nor flat genes.
    uncertainty
        Also write each estimate's standard deviation.
    smooth
        Give only what cells of one state share, without a cell's own counts. Use it to plot one gene against another
        and see the shape of a trajectory. It is less accurate for single cells, and blurs types of under 15 cells.
    lazy
        Write dask arrays that are computed on demand. The default for dask and backed input.
    key_added
        Replaces ``imputed`` in all keys.
    rng
        The seed. The same one gives the same result on one machine.
    device
        Where walks, training and prediction run; ``"auto"`` takes a CUDA GPU if there is one.
    n_jobs
        Threads. By default ``scanpy.settings.n_jobs`` if you changed it, and otherwise all cores.
    progress
        Show a progress bar. By default in terminals and notebooks.
    copy
        Return a new object.
    settings
        Those of :func:`impute_impeller` or :func:`impute_gaegat`.

    Returns
    -------
    ``None``, or a new object with ``copy`` or ``genes``. Writes, in one step at the end:

    ``layers["imputed"]``, ``layers["imputed_sd"]``
        Expected expression on the scale of the input, and with ``uncertainty`` its standard deviation.
    ``obsm["X_imputed"]``, ``obsm["X_imputed_niche"]``
        The embedding of each cell or spot, and in tissue that of its surroundings.
    ``var["imputed_gain"]``, ``obs["imputed_gain"]``
        Bits gained per held-out molecule, over one profile for all cells. ``"imputed_held_out"`` beside each
        holds the number of molecules behind it.
    ``var["imputed_supported"]``, ``var["imputed_molecules"]``
        Whether held-out molecules confirm the gene's imputed pattern, and all of its molecules.
    ``var["imputed_signal"]``
        False for genes that show nothing beyond sampling noise, and were left flat.
    ``uns["imputed"]``
        The method, its settings, the input's scale, the held-out scores and the loss curve.
    ``obsp["spatial_*"]``, ``obsp["gene_*"]``
        The graphs, unless you had stored your own.

    Examples
    --------
    >>> import scimpeller as si
    >>> adata = si.datasets.tissue(n_cells=500, n_genes=100)
    >>> si.tl.impute(adata)
    >>> adata.layers["imputed"].shape
    (500, 100)
    """
    options = Options.among(locals())
    if model is None:
        return _train_and_impute(adata, options, method, settings)
    check_type(adata)
    if not isinstance(model, Model):
        raise TypeError(f"model must come from si.tl.fit or si.load, not be a {type(model).__name__}.")
    if settings or method not in ("auto", model.method) or objective != "molecules":
        raise ValueError("A fitted model brings its own method, objective and settings. Pass those to si.tl.fit.")
    if model.spatial and not has_space(adata, spatial_key):
        raise ValueError("The model was fitted in tissue and needs coordinates. Name them with spatial_key.")
    options = replace(options, spatial_key=spatial_key if model.spatial else None)
    return impute_with(
        adata, options, Method(model.method, vars(model._fit.settings), model._fit.feature_map.gene_graph, model=model)
    )


def impute_impeller(
    adata: AnnData,
    *,
    graphs: str | None = None,
    operator: str | None = None,
    path_length: int | tuple[int, int] | None = None,
    n_paths: int | tuple[int, int] | None = None,
    p: float | tuple[float, float] | None = None,
    q: float | tuple[float, float] | None = None,
    n_layers: int | None = None,
    width: int | None = None,
    max_steps: int | None = None,
    learning_rate: float | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    scale: str | None = None,
    genes: Sequence[str] | None = None,
    spatial_key: str | None = "spatial",
    library_key: str | None = None,
    batch_key: str | None = None,
    objective: str = "molecules",
    uncertainty: bool = False,
    smooth: bool = False,
    lazy: bool | None = None,
    key_added: str = "imputed",
    rng: int | np.random.Generator | None = 0,
    device: str = "auto",
    n_jobs: int | None = None,
    progress: bool | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Impute with Impeller: learnable operators along random paths in a spatial graph and a gene graph.

    Reads and writes what :func:`impute` does, and shares its other arguments. ``None`` takes the objective's default.
    A pair gives the spatial graph's value and then the gene graph's.

    Parameters
    ----------
    graphs
        ``"both"`` (the default), ``"spatial"`` or ``"gene"``.
    operator
        What shares a path operator: ``"global"`` (all), ``"channels_shared"``, ``"layers_shared"`` or
        ``"independent"`` (nothing, the default).
    path_length
        Cells on a path, its first included: 4, or 8 under ``"published"``.
    n_paths
        Paths drawn from each cell at each step: 8.
    p, q
        node2vec's return and in-out parameters: 1. A ``q`` below 1 sends walks further away.
    n_layers
        2, or 4 under ``"published"``.
    width
        Channels of each layer: 48, or 64 under ``"published"``.
    max_steps, learning_rate
        Of the training. By default the steps follow from the data, up to a fixed limit.

    Examples
    --------
    >>> import scimpeller as si
    >>> adata = si.datasets.tissue(n_cells=500, n_genes=100)
    >>> si.tl.impute_impeller(adata, path_length=(6, 3), q=0.5)
    >>> adata.uns["imputed"]["params"]["path_length"]
    [6, 3]
    """
    return _with_own_settings("impeller", locals())


def impute_gaegat(
    adata: AnnData,
    *,
    n_top_genes: int | None = None,
    n_neighbors: int | None = None,
    n_heads: int | None = None,
    n_clusters: int | None = None,
    max_rounds: int | None = None,
    graph_autoencoder: bool | None = None,
    width: int | None = None,
    alpha: float | None = None,
    beta: float | None = None,
    gamma1: float | None = None,
    gamma2: float | None = None,
    max_steps: int | None = None,
    learning_rate: float | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    scale: str | None = None,
    genes: Sequence[str] | None = None,
    spatial_key: str | None = "spatial",
    library_key: str | None = None,
    batch_key: str | None = None,
    objective: str = "molecules",
    uncertainty: bool = False,
    smooth: bool = False,
    lazy: bool | None = None,
    key_added: str = "imputed",
    rng: int | np.random.Generator | None = 0,
    device: str = "auto",
    n_jobs: int | None = None,
    progress: bool | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Impute and cluster dissociated cells with scGAEGAT: autoencoders around a graph attention network.

    Reads and writes what :func:`impute` does, and shares its other arguments, but does not use coordinates. It also
    writes the clusters to ``obs["imputed_cluster"]``, an embedding from the cell graph to
    ``obsm["X_imputed_graph"]``, the pruned graph with its attention weights to ``obsp["imputed_attention"]``, and
    each round's figures to ``uns["imputed"]["rounds"]``. ``None`` takes the default.

    Parameters
    ----------
    n_top_genes
        Genes that the network sees: 2,000. The others are imputed too.
    n_neighbors
        Neighbours of a cell before pruning: 10.
    n_heads
        Attention heads: 3. With 0 all neighbours weigh the same.
    n_clusters
        By default, as many as recur in held-out molecules; under ``"published"``, from Louvain.
    max_rounds
        Rounds of clustering: 10.
    graph_autoencoder
        With ``False``, the network passes no messages between cells.
    width
        Units in the network's first layer: 256. It is refused under ``"published"``.
    alpha, beta, gamma1, gamma2
        Weights of the LTMG, L1, graph and cell-type terms in the paper's loss: 0.9, 0.001, 0.3 and 0.1. They are
        refused unless ``objective="published"``.
    max_steps, learning_rate
        Of the last autoencoder's training.

    Examples
    --------
    >>> import scimpeller as si
    >>> adata = si.datasets.cells(n_cells=300, n_genes=100)
    >>> si.tl.impute_gaegat(adata, n_clusters=4)
    >>> adata.obs["imputed_cluster"].nunique()
    4
    """
    return _with_own_settings("gaegat", locals())


def _with_own_settings(method: str, arguments: dict[str, Any]) -> AnnData | None:
    chosen = {field.name: arguments[field.name] for field in fields(METHODS[method])}
    return _train_and_impute(arguments["adata"], Options.among(arguments), method, chosen)


def _train_and_impute(adata: AnnData, options: Options, method: str, chosen: dict[str, Any]) -> AnnData | None:
    check_type(adata)
    name, settings, spatial_key = resolve_method(adata, method, options.objective, options.spatial_key, chosen)
    resolved = Method(name, vars(settings), default_gene_graph(settings, options.objective), settings)
    return impute_with(adata, replace(options, spatial_key=spatial_key), resolved)
