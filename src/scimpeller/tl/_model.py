"""A fitted model: saving it, and applying it again."""

from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scimpeller import __version__
from scimpeller._anndata.reading import Reading
from scimpeller._files.model_file import load_model, save_model
from scimpeller._matrix.fingerprints import Fingerprints
from scimpeller._pipeline.impute import Wanted, impute_by_model
from scimpeller._pipeline.model import FittedModel
from scimpeller._pipeline.outcome import Outcome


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
    _fit: FittedModel = field(repr=False)
    _trained_on: Fingerprints = field(repr=False)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model as one safetensors file. A file at ``path`` is replaced only once the new one is whole."""
        about = {"method": self.method, "spatial": self.spatial, "genes": self.genes, "version": __version__}
        save_model(Path(path), self._fit, self._trained_on, about)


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
    return Model(about["method"], about["spatial"], tuple(about["genes"]), fitted, trained_on)


def apply_model(model: Model, reading: Reading, seed: int, device: Any, wanted: Wanted) -> Outcome:
    names = reading.values.source.var.index
    check_unique(names)
    detected = names[reading.values.genes]
    # A gene that is listed without a single count was measured: it is silent here, not absent.
    listed, position = pd.Index(model.genes).isin(names), detected.get_indexer(model.genes)
    outcome, unknown = impute_by_model(
        model._fit, model._trained_on, position, listed, reading.data, seed, device, wanted
    )
    notes = {"n_training_cells": 0, "unknown_genes": np.asarray(detected[unknown], dtype=object)}
    return replace(outcome, notes=outcome.notes | notes)


def check_unique(names: pd.Index) -> None:
    if not names.is_unique:
        raise ValueError(
            f"Models match genes by name, and {names[names.duplicated()][0]!r} is repeated. "
            "Call var_names_make_unique() first."
        )
