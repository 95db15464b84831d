"""Objects from `anndata.experimental.read_lazy`, whose tables and small arrays are still on disk."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from anndata import AnnData

from scimpeller._runtime.workers import is_deferred

ANNOTATIONS = ("obs", "var", "obsm", "varm", "obsp", "varp", "uns")


def with_annotations_loaded(adata: AnnData) -> AnnData:
    """`adata`, or if its annotations are on disk, a new object that has them in memory and shares its matrices."""
    if isinstance(adata.obs, pd.DataFrame) and isinstance(adata.var, pd.DataFrame):
        return adata
    slots = {slot: loaded(getattr(adata, slot)) for slot in ANNOTATIONS}
    if (raw := adata.raw) is not None:
        slots["raw"] = {"X": raw.X, "var": loaded(raw.var), "varm": loaded(raw.varm)}
    return AnnData(adata.X, layers={key: layer for key, layer in adata.layers.items() if key is not None}, **slots)


def load_annotations(adata: AnnData) -> None:
    """In place, before results are added: columns cannot be removed from a table on disk, nor can it be saved."""
    if (twin := with_annotations_loaded(adata)) is not adata:
        for slot in ANNOTATIONS:
            setattr(adata, slot, loaded(getattr(twin, slot)))
        if twin.raw is not None:
            adata.raw = twin.raw.to_adata()


def loaded(value: Any) -> Any:
    """A table, an array or a dict of them, in memory."""
    if isinstance(value, pd.DataFrame):
        return value
    if hasattr(value, "to_memory"):
        return value.to_memory()
    if isinstance(value, Mapping):
        return {key: loaded(item) for key, item in value.items()}
    return value.compute() if is_deferred(value) else value
