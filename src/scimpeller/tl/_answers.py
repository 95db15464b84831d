"""What the functions that answer questions share: their groups of cells, and their record in `uns`."""

from typing import Any

import numpy as np
from anndata import AnnData

from scimpeller import __version__
from scimpeller._anndata import keys
from scimpeller._anndata.reading import Reading, has_space
from scimpeller._questions.strata import crossed

_LEAST_MEAN_SIZE = 5


def check_free(adata: AnnData, function: str, record: str, others: list[tuple[str, str]]) -> None:
    """An answer replaces an earlier one of the same function, and nothing else."""
    if keys.is_answer(adata, record, function):
        return
    if taken := [f"{slot}[{key!r}]" for slot, key in [*others, ("uns", record)] if key in getattr(adata, slot)]:
        raise ValueError(
            f"adata has {', '.join(taken)}, which is not a result of si.tl.{function}. "
            "Delete or rename it, or change key_added."
        )


def check_space(adata: AnnData, spatial_key: str) -> None:
    if not has_space(adata, spatial_key):
        raise ValueError(
            "This needs the cells' coordinates. Put them in obsm['spatial'], or name them with spatial_key."
        )


def samples_of_impute(
    adata: AnnData, library_key: str | None, batch_key: str | None, key: str = "imputed"
) -> tuple[str | None, str | None]:
    """The two keys. One that is not given is that of the stored result, if its column is still there."""
    params = adata.uns[key]["params"] if keys.is_result(adata, key) else {}
    stored = {name: params[name] for name in ("library_key", "batch_key") if params.get(name) in adata.obs.columns}
    return library_key or stored.get("library_key"), batch_key or stored.get("batch_key")


def check_groups(*labels: np.ndarray) -> None:
    """Cells are compared within each combination of the labels, so those must hold several."""
    group = crossed(*labels)
    if len(group) < _LEAST_MEAN_SIZE * (group.max() + 1):
        raise ValueError(
            f"within, batch_key and library_key divide {len(group)} cells into {group.max() + 1} groups, which leaves "
            f"fewer than {_LEAST_MEAN_SIZE} to compare in each. Name columns with fewer values."
        )


def make_record(function: str, params: dict[str, Any], reading: Reading | None = None) -> dict[str, Any]:
    """The arguments that were used. Those that are None are left out, since not every anndata can store them."""
    if reading is not None:
        params = params | {name: getattr(reading, name) for name in ("spatial_key", "library_key", "batch_key")}
    used = {name: value for name, value in params.items() if value is not None}
    return {keys.ANSWERED_BY: function, "version": __version__, "params": used}
