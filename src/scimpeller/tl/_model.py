"""Fitting once, and applying again."""

from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scimpeller import __version__
from scimpeller._counts.fingerprints import Fingerprints
from scimpeller._counts.split import Split
from scimpeller._device.memory import or_on_cpu, resolve_device
from scimpeller._io.model_file import load_model, save_model
from scimpeller._io.reading import Reading, read
from scimpeller._io.values import locate
from scimpeller._models.encoder import torch_session
from scimpeller._pipeline import fit as fitting
from scimpeller._pipeline.methods import METHODS, Settings, default_gene_graph, prepare
from scimpeller._pipeline.model import Fit
from scimpeller._pipeline.molecules import put_to_use
from scimpeller._pipeline.outcome import Outcome
from scimpeller._pipeline.sample import choose_cells
from scimpeller._pipeline.survey import survey
from scimpeller._pipeline.transfer import transfer
from scimpeller._runtime.checks import as_seed
from scimpeller.tl._run import resolve_method, session


@dataclass(frozen=True, eq=False)
class Model:
    """A fitted model, from :func:`scimpeller.tl.fit` or :func:`scimpeller.load`.

    Pass it to :func:`scimpeller.tl.impute` as ``model``. It holds no cells.

    Examples
    --------
    >>> import scimpeller as si
    >>> model = si.tl.fit(si.datasets.tissue(n_cells=300, n_genes=100))
    >>> model.method, model.spatial, len(model.genes)
    ('impeller', True, 100)
    """

    #: ``"impeller"`` or ``"gaegat"``.
    method: str
    #: Whether it needs coordinates.
    spatial: bool
    #: The names of the genes that it predicts.
    genes: tuple[str, ...] = field(repr=False)
    _settings: Settings = field(repr=False)
    _fit: Fit = field(repr=False)
    _trained_on: Fingerprints = field(repr=False)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model as one safetensors file. A file at ``path`` is replaced only once the new one is whole."""
        about = {"method": self.method, "spatial": self.spatial, "genes": self.genes, "version": __version__}
        save_model(Path(path), self._fit, self._trained_on, about | {"settings": vars(self._settings)})


def load(path: str | PathLike[str]) -> Model:
    """Read a model that :meth:`Model.save` wrote. No code in the file is run.

    Examples
    --------
    >>> import tempfile
    >>> import scimpeller as si
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     si.tl.fit(si.datasets.cells(n_cells=300, n_genes=100)).save(f"{folder}/model.safetensors")
    ...     si.load(f"{folder}/model.safetensors")
    Model(method='impeller', spatial=False)
    """
    fitted, trained_on, about = load_model(Path(path))
    return Model(
        about["method"],
        about["spatial"],
        tuple(about["genes"]),
        METHODS[about["method"]](**about["settings"]),
        fitted,
        trained_on,
    )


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
    _check_unique(source.var.index)
    with session(n_jobs, progress):
        reading = read(adata, source, spatial_key, library_key, batch_key, default_gene_graph(resolved, "molecules"))
        # A stored graph belongs to these cells, and could not come along.
        data = replace(reading.data, fixed_gene_graph=None)

        def fit_on(device: Any) -> Fit:
            with torch_session(seed):
                study = prepare(data, resolved, reading.gene_graph, seed, device)[1]
                return fitting.fit(data, study, resolved, device).model

        fitted = or_on_cpu(fit_on, where)
        trained_on = Fingerprints.of(data.counts.rows(np.flatnonzero(choose_cells(data, seed).reference)))
    genes = tuple(map(str, source.var.index[reading.values.genes]))
    return Model(name, spatial_key is not None, genes, resolved, fitted, trained_on)


def apply_model(model: Model, reading: Reading, seed: int, device: Any, uncertainty: bool) -> Outcome:
    values, data = reading.values, reading.data
    names = values.source.var.index
    _check_unique(names)
    # A gene that is listed without a single count was measured: it is silent here, not absent.
    listed, position = pd.Index(model.genes).isin(names), names[values.genes].get_indexer(model.genes)
    trained = transfer(model._fit, position, listed, data.n_genes)
    unknown = ~names[values.genes].isin(model.genes)
    data = replace(
        data,
        common=data.common & ~unknown,
        measures_common=data.measures_common & ~unknown.any(),
        fixed_gene_graph=None,
    )
    cells = choose_cells(data, seed)
    surveys = survey(trained.model.lens, data, cells, Split(seed, data.whole_entries))
    outcome = put_to_use(trained, model._settings, data, cells, surveys, seed, device, uncertainty, unknown)
    notes = {"n_training_cells": 0, "unknown_genes": np.asarray(names[values.genes][unknown], dtype=object)}
    keys = np.zeros(data.n_genes)
    keys[position[position >= 0]] = model._trained_on.keys[position >= 0]
    seen_before = replace(model._trained_on, keys=keys).recur_in(data.counts)
    return replace(outcome, notes=outcome.notes | notes, seen_before=seen_before)


def _check_unique(names: pd.Index) -> None:
    if not names.is_unique:
        raise ValueError(
            f"Models match genes by name, and {names[names.duplicated()][0]!r} is repeated. "
            "Call var_names_make_unique() first."
        )
