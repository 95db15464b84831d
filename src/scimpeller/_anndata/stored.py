"""Reading a stored result back, for plots."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scimpeller._anndata import keys
from scimpeller._anndata.containers import dense_columns
from scimpeller._anndata.feature_types import is_gene
from scimpeller._anndata.observed import observed_values
from scimpeller._anndata.on_disk import loaded, with_annotations_loaded
from scimpeller._anndata.results import output_columns
from scimpeller._anndata.values import Source, check_type
from scimpeller._anndata.verdict import well_supported
from scimpeller._matrix.split import TEST


def read_record(adata: AnnData, key: str) -> dict[str, Any]:
    check_type(adata)
    if not keys.is_result(adata, key):
        raise KeyError(f"There is no result under key={key!r}. Run si.tl.impute first, or pass its key_added.")
    return loaded(adata.uns[key])


def gene_labels(adata: AnnData, gene_symbols: str | None) -> pd.Index:
    """What to call each gene: its entry in the column `gene_symbols` of var, or its name where that is missing."""
    if gene_symbols is None:
        return adata.var_names
    if gene_symbols not in adata.var:
        raise keys.missing_key("gene_symbols", gene_symbols, "var", adata.var.columns)
    symbols = loaded(adata.var)[gene_symbols]
    return pd.Index([name if pd.isna(symbol) else str(symbol) for name, symbol in symbols.items()])


def gene_names(adata: AnnData, genes: Sequence[str], gene_symbols: str | None) -> list[str]:
    """The `var_names` of `genes`, which with `gene_symbols` are entries of that column of var."""
    if gene_symbols is None:
        return list(genes)
    labels, names = gene_labels(adata, gene_symbols), []
    for gene in genes:
        found = list(adata.var_names[labels == gene])
        if not found:
            raise KeyError(f"{gene!r} is not in var[{gene_symbols!r}], which holds names such as {list(labels[:4])}.")
        if len(found) > 1:
            raise ValueError(f"{gene!r} stands for {found[:5]}. Name one of those, and leave gene_symbols out.")
        names += found
    return names


def observed_and_imputed(adata: AnnData, genes: Sequence[str], key: str) -> tuple[np.ndarray, np.ndarray]:
    """Two dense cells x genes arrays, on the scale of the run."""
    record, adata = read_record(adata, key), with_annotations_loaded(adata)
    layer = Source(adata.layers[key], adata.var, f"layers[{key!r}]")
    imputed = dense_columns(layer.matrix, output_columns(adata, layer, genes))
    return observed_values(adata, record, genes), imputed


def supported_genes(var: pd.DataFrame, key: str) -> np.ndarray:
    names = keys.ResultKeys(key)
    return well_supported(var[names.signal], var[names.gain], var[names.held_out])


def gene_evidence(adata: AnnData, genes: Sequence[str], key: str) -> pd.DataFrame:
    """For each gene, its `molecules` and its `support` in words, and whether it is `weak`."""
    record, names, var = read_record(adata, key), keys.ResultKeys(key), loaded(adata.var)
    modelled, var = pd.Series(is_gene(var), var.index)[genes].to_numpy(), var.loc[genes]
    if "scores" not in record:
        return pd.DataFrame({"molecules": "", "support": "support not measured", "weak": False}, index=genes)
    supported = supported_genes(var, key)
    support = np.select(
        [~modelled, supported, ~var[names.signal].to_numpy(bool)],
        ["copied, not imputed", "well supported", "left flat"],
        "weak support",
    )
    molecules = np.where(modelled, _molecules(record, var, names), "")
    return pd.DataFrame({"molecules": molecules, "support": support, "weak": modelled & ~supported}, index=genes)


def _molecules(record: dict[str, Any], var: pd.DataFrame, names: keys.ResultKeys) -> list[str]:
    if record["input"]["held_out"] != "molecules":
        return [""] * len(var)
    if "n_supported" not in record["scores"]:  # 0.1.0 kept only the held-out ones
        return [f"about {held_out / TEST:,.0f} molecules" for held_out in var[names.held_out]]
    return [f"{number:,.0f} molecule{'' if number == 1 else 's'}" for number in var[names.molecules]]
