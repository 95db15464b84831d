"""Matching the genes of two objects, by their names or by a column of symbols or ids."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from scimpeller._anndata import keys

# Columns of `var` in which readers and converters keep a second name.
_NAME_COLUMN = re.compile(r"symbol|ensembl|^(gene|feature)s?[._ ]?(ids?|names?|short_name)?$", re.IGNORECASE)
_ENSEMBL_VERSION = re.compile(r"^(ENS[A-Z]*G\d+)\.\d+$", re.IGNORECASE)


def match_genes(
    panel: pd.DataFrame, reference: pd.DataFrame, panel_key: str | None, reference_key: str | None, least: int
) -> np.ndarray:
    """For each of the reference's genes, its position in the panel, or -1.

    Without keys, the index or column of each side is taken under which most genes match.
    """
    ours, theirs = _names(panel, "var_key", panel_key), _names(reference, "reference_var_key", reference_key)
    position = max((positions(first, second) for first in ours for second in theirs), key=lambda at: (at >= 0).sum())
    if (n_shared := (position >= 0).sum()) < least:
        raise ValueError(
            f"The panel and the reference share {n_shared} genes, and at least {least} are needed. The panel has names "
            f"such as {list(ours[0][:4])}, and the reference such as {list(theirs[0][:4])}. If one side has "
            "symbols and the other ids, name a column of var with var_key or reference_var_key."
        )
    return position


def positions(names: pd.Index, wanted: pd.Index) -> np.ndarray:
    """Where each of `wanted` stands in `names`, or -1.

    Case and Ensembl versions count only where they tell two genes apart. A name that is repeated matches nothing.
    """
    exact, loose = _unique_positions(names, wanted), _unique_positions(_plain(names), _plain(wanted))
    return np.where(exact >= 0, exact, loose)


def _unique_positions(names: pd.Index, wanted: pd.Index) -> np.ndarray:
    unique = np.flatnonzero(~names.duplicated(keep=False) & (names != ""))
    found = names[unique].get_indexer(wanted)
    return np.where((found >= 0) & ~wanted.duplicated(keep=False), np.append(unique, -1)[found], -1)


def _plain(names: pd.Index) -> pd.Index:
    return pd.Index([_ENSEMBL_VERSION.sub(r"\1", name.strip()).casefold() for name in names], dtype=object)


def _names(var: pd.DataFrame, argument: str, key: str | None) -> list[pd.Index]:
    if key is not None and key not in var:
        raise keys.missing_key(argument, key, "var", var.columns)
    columns = [var.index, *(var[name] for name in var if _NAME_COLUMN.search(str(name)))] if key is None else [var[key]]
    return [pd.Index(["" if pd.isna(name) else str(name) for name in column], dtype=object) for column in columns]


def wanted_genes(var: pd.DataFrame, key: str | None, genes: str | Sequence[str] | None) -> np.ndarray:
    """The positions in the reference of the genes that were asked for, or of all."""
    if genes is None:
        return np.arange(len(var))
    wanted = pd.Index([genes] if isinstance(genes, str) else list(map(str, genes)), dtype=object).unique()
    if not len(wanted):
        raise ValueError("genes is empty. Name at least one gene, or leave it out for all of them.")
    found = np.full(len(wanted), -1)
    for names in _names(var, "reference_var_key", None) + _names(var, "reference_var_key", key):
        found = np.where(found >= 0, found, positions(names, wanted))
    if len(absent := wanted[found < 0]):
        raise KeyError(f"{len(absent)} genes are not in the reference, or are there twice, such as {list(absent[:5])}.")
    return pd.unique(found)
