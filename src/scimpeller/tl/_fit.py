"""Fitting a model without imputing."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from anndata import AnnData

from scimpeller._anndata.reading import read
from scimpeller._anndata.values import locate
from scimpeller._matrix.fingerprints import Fingerprints
from scimpeller._pipeline.fit import fit as fit_model
from scimpeller._pipeline.methods import default_gene_graph
from scimpeller._runtime.checks import as_seed
from scimpeller._runtime.devices import or_on_cpu, resolve_device, torch_session
from scimpeller.tl._model import Model, check_unique
from scimpeller.tl._run import resolve_method, session


def fit(
    adata: AnnData,
    *,
    method: str = "auto",
    layer: str | None = None,
    use_raw: bool = False,
    scale: str | None = None,
    spatial_key: str | None = "spatial",
    library_key: str | None = None,
    batch_key: str | None = None,
    rng: int | np.random.Generator | None = 0,
    device: str = "auto",
    n_jobs: int | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Model:
    """Fit a model to held-out molecules, to save or to apply to other sections.

    Reads what :func:`impute` reads, with the same arguments, and writes nothing. Gene names must be unique.

    Examples
    --------
    >>> import scimpeller as si
    >>> both = si.datasets.tissue(n_cells=600, n_genes=100, n_sections=2)
    >>> first, second = (both[both.obs["section"] == name].copy() for name in ("s1", "s2"))
    >>> si.tl.impute(second, model=si.tl.fit(first))
    >>> second.uns["imputed"]["scores"]["bits"] > second.uns["imputed"]["scores"]["raw_bits"]
    True
    """
    source, seed, where = locate(adata, layer, use_raw, scale), as_seed(rng), resolve_device(device)
    name, resolved, spatial_key = resolve_method(adata, method, "molecules", spatial_key, settings)
    check_unique(source.var.index)
    with session(n_jobs, progress):
        reading = read(adata, source, spatial_key, library_key, batch_key, default_gene_graph(resolved, "molecules"))
        # A stored graph belongs to these cells, and could not come along.
        data = replace(reading.data, fixed_gene_graph=None)
        with torch_session(seed):
            fitted = or_on_cpu(partial(fit_model, data, resolved, reading.gene_graph, seed), where)[0]
        trained_on = Fingerprints.of(data.counts.rows(np.flatnonzero(fitted.cells.reference)))
    genes = tuple(map(str, source.var.index[reading.values.genes]))
    return Model(name, spatial_key is not None, genes, fitted.model, trained_on)
