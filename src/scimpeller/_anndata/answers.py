"""The records that `tl.spatial_genes`, `tl.coexpression` and `tl.domains` keep in `uns`."""

from typing import Any

from anndata import AnnData

from scimpeller import __version__
from scimpeller._anndata import keys
from scimpeller._anndata.on_disk import loaded
from scimpeller._anndata.reading import Reading
from scimpeller._anndata.values import check_type


def make_record(function: str, params: dict[str, Any], reading: Reading | None = None) -> dict[str, Any]:
    """The arguments that were used, with those that `reading` settled."""
    if reading is not None:
        params = params | {name: getattr(reading, name) for name in ("spatial_key", "library_key", "batch_key")}
    return {keys.ANSWERED_BY: function, "version": __version__, "params": params}


def read_answer(adata: AnnData, function: str, record: str, others: list[tuple[str, str]]) -> dict[str, Any]:
    """The record, if it is there with the `others`: the slots and keys that were written beside it."""
    check_type(adata)
    if not _is_answer(adata, function, record) or any(key not in getattr(adata, slot) for slot, key in others):
        raise KeyError(f"There is no such result here. Run si.tl.{function} first, or pass its key_added as key.")
    return loaded(adata.uns[record])


def check_free(adata: AnnData, function: str, record: str, others: list[tuple[str, str]]) -> None:
    """An answer replaces an earlier one of the same function, and nothing else."""
    if _is_answer(adata, function, record):
        return
    if taken := [f"{slot}[{key!r}]" for slot, key in [*others, ("uns", record)] if key in getattr(adata, slot)]:
        raise ValueError(
            f"adata has {', '.join(taken)}, which is not a result of si.tl.{function}. "
            "Delete or rename it, or change key_added."
        )


def _is_answer(adata: AnnData, function: str, record: str) -> bool:
    entry = adata.uns.get(record)
    return hasattr(entry, "keys") and entry.get(keys.ANSWERED_BY) == function
