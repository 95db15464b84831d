"""What `pp.remove_spillover` reads and writes besides its layer, and what is said of spillover."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scimpeller import __version__
from scimpeller._anndata import keys
from scimpeller._anndata.graphs import Entries
from scimpeller._anndata.reading import Reading
from scimpeller._anndata.record import writable
from scimpeller._anndata.values import Values
from scimpeller._features.basis import Basis
from scimpeller._matrix.operations import measured
from scimpeller._pipeline.spillover import Spillover, glance_at_spillover

_MOST_LABELS = 200


def check_free(adata: AnnData, names: keys.SpilloverKeys, layer: str | None) -> None:
    if keys.is_cleaned(adata, layer):
        raise ValueError(f"layers[{layer!r}] is already cleaned. Pass the layer with the observed counts.")
    places = [("layers", names.layer), ("obs", names.share), ("var", names.share), ("uns", names.record)]
    taken = [f"{slot}[{key!r}]" for slot, key in places if key in getattr(adata, slot)]
    if taken and not keys.is_cleaned(adata, names.layer):
        raise ValueError(
            f"adata has {', '.join(taken)}, which is not a result of ours. Delete or rename it, or change key_added."
        )


def label_codes(adata: AnnData, labels_key: str) -> np.ndarray:
    """-1 for a cell without a label."""
    if labels_key not in adata.obs:
        raise keys.missing_key("labels_key", labels_key, "obs", adata.obs.columns)
    codes, labels = pd.factorize(adata.obs[labels_key])
    if not 2 <= len(labels) <= _MOST_LABELS:
        raise ValueError(f"labels_key={labels_key!r} must name 2 to {_MOST_LABELS} cell types, not {len(labels)}.")
    return codes


def with_other_features(layer: sparse.csr_matrix, values: Values, columns: np.ndarray) -> sparse.csr_matrix:
    """Antibodies and controls keep their counts. Once normalised, they have none to keep."""
    if not len(values.others) or values.scale.describe() != "counts":
        return layer
    to_columns = sparse.eye_array(len(values.source.var), dtype=np.float32, format="csr")[values.others][:, columns]
    return layer + sparse.csr_matrix(values.other_values @ to_columns)


def spillover_entries(
    names: keys.SpilloverKeys,
    layer: sparse.csr_matrix,
    found: Spillover,
    values: Values,
    columns: np.ndarray,
    params: dict[str, Any],
    cell_names: pd.Index,
) -> Entries:
    observed_by_gene, observed_by_cell = np.zeros(len(values.source.var)), np.zeros(layer.shape[0])
    observed_by_gene[values.genes] = sum(values.counts.by_cells(_gene_totals))
    is_written = np.isin(values.genes, columns).astype(np.float32)
    observed_by_cell[values.cells] = np.concatenate(list(values.counts.by_cells(_cell_totals, is_written)))
    own, observed_by_gene = measured(sparse.csr_array(layer)), observed_by_gene[columns]
    own_by_cell = own @ np.isin(columns, values.genes).astype(np.float32)
    record = {
        keys.WRITER: __version__,
        "params": params,
        "input": {"source": values.source.name, "scale": values.scale.describe()},
        "probes": values.probes.to_record(cell_names, values.source.var.index),
        "evidence": {"found": found.evidence.found, "z": found.evidence.z, "n_markers": found.evidence.n_markers},
        "removed": float(1 - own_by_cell.sum(dtype=float) / max(observed_by_cell.sum(), 1)),
        "marker_pairs": np.asarray(values.source.var.index, dtype=object)[values.genes[found.marker_pairs]],
    }
    if found.mixture is not None:
        falloff = found.mixture.falloff
        record["falloff"] = {"distance": falloff.distance, "share": falloff.share, "background": falloff.wide}
    return {
        "layers": {names.layer: layer},
        "obs": {names.share: _kept(own_by_cell, observed_by_cell)},
        "var": {names.share: _kept(own.sum(0, dtype=float), observed_by_gene)},
        "uns": {names.record: writable(record)},
    }


def _gene_totals(block: sparse.csc_array, cells: slice) -> np.ndarray:
    return measured(block).sum(0, dtype=float)


def _cell_totals(block: sparse.csc_array, cells: slice, is_written: np.ndarray) -> np.ndarray:
    return measured(block) @ is_written


def _kept(own: np.ndarray, observed: np.ndarray) -> np.ndarray:
    return np.divide(own, observed, out=np.ones(len(own)), where=observed > 0).astype(np.float32)


def spillover_summary(record: dict[str, Any], layer: str) -> str:
    z = f"{record['evidence']['z']:.1f} standard deviations above shuffled positions"
    if not record["evidence"]["found"]:
        return (
            f"No clear spillover: cells do not hold more of unlike neighbours' genes the closer these are ({z}). "
            f"Nothing was removed, so layers[{layer!r}] holds the counts as they were."
        )
    return (
        f"Cells hold more of unlike neighbours' genes the closer these are ({z}). {record['removed']:.0%} of the "
        f"molecules were removed as spillover, and the rest are in layers[{layer!r}]."
    )


def spillover_hint(adata: AnnData, layer: str | None, reading: Reading, basis: Basis | None, seed: int) -> str | None:
    """What to tell a user who imputed cells in tissue that clearly hold their neighbours' molecules."""
    space, cells = reading.space, reading.values.cells
    if space is None or basis is None or not reading.data.has_counts or keys.is_cleaned(adata, layer):
        return None
    evidence = glance_at_spillover(reading.data, basis, space.coordinates[cells], space.library[cells], seed)
    if evidence is None or not evidence.found:
        return None
    return (
        "These cells hold molecules of their neighbours, and imputation keeps those. If they are segmented cells, "
        "run si.pp.remove_spillover(adata) first and impute its layer."
    )
