"""Reading a stored result back, for plots."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from anndata import AnnData
from scipy import sparse

from scimpeller._anndata import keys
from scimpeller._anndata.results import output_columns
from scimpeller._anndata.values import Source, check_type, locate


def read_record(adata: AnnData, key: str) -> dict[str, Any]:
    check_type(adata)
    if not keys.is_result(adata, key):
        raise KeyError(f"There is no result under key={key!r}. Run si.tl.impute first, or pass its key_added.")
    return adata.uns[key]


def observed_source(adata: AnnData, key: str) -> Source:
    """The values that the result was made from. An object made by `genes=` has them in X."""
    params = read_record(adata, key)["params"]
    layer = params.get("layer")
    return locate(adata, layer if layer in adata.layers else None, bool(params["use_raw"]) and adata.raw is not None)


def observed_and_imputed(adata: AnnData, genes: Sequence[str], key: str) -> tuple[np.ndarray, np.ndarray]:
    """Two dense cells x genes arrays."""
    sources = observed_source(adata, key), Source(adata.layers[key], adata.var, f"layers[{key!r}]")
    observed, imputed = (_dense_columns(source.matrix, output_columns(adata, source, genes)) for source in sources)
    return observed, imputed


def _dense_columns(matrix: Any, columns: np.ndarray) -> np.ndarray:
    order = np.argsort(columns)  # files are read in order
    part = matrix[:, columns[order]]
    part = part.compute() if hasattr(part, "compute") else part
    return np.asarray(part.toarray() if sparse.issparse(part) else part, dtype=np.float32)[:, np.argsort(order)]
