"""AnnData in .h5ad and .zarr, as anndata and the converters from R write it, and the tables of SpatialData."""

from pathlib import Path
from typing import Any

import anndata
import h5py
import numpy as np
import pandas as pd
import zarr
from anndata import AnnData
from anndata.experimental import read_elem_lazy

from scimpeller._anndata import keys
from scimpeller._anndata.on_disk import ANNOTATIONS
from scimpeller._anndata.space import usual_key

_LAZY_ENCODINGS = ("array", "csr_matrix", "csc_matrix")


def is_zarr(path: Path) -> bool:
    return any((path / marker).is_file() for marker in ("zarr.json", ".zgroup"))


def is_anndata_zarr(path: Path) -> bool:
    return is_zarr(path) and (path / "obs").is_dir()


def read_store(path: Path, lazy: bool) -> AnnData:
    """With `lazy`, the matrices stay on disk if the file says how they are encoded, as all but old ones do."""
    if path.is_dir():
        adata = _read_lazily(zarr.open_group(str(path), mode="r")) if lazy else None
        adata = anndata.read_zarr(path) if adata is None else adata
    else:
        with h5py.File(path, "r") as file:
            adata = _read_lazily(file) if lazy else None
        adata = anndata.read_h5ad(path) if adata is None else adata
    for table in (adata.obs, adata.var, *([] if adata.raw is None else [adata.raw.var])):
        _restore_names(table)
    return adata


def _read_lazily(root: Any) -> AnnData | None:
    tables = [root[name] for name in ("obs", "var", "raw/var") if name in root]
    if not all("encoding-type" in element.attrs for element in (root, *tables)):
        return None
    slots = {slot: anndata.io.read_elem(root[slot]) for slot in ANNOTATIONS if slot in root}
    if "raw/X" in root:
        raw = root["raw"]
        slots["raw"] = {key: (_matrix if key == "X" else anndata.io.read_elem)(raw[key]) for key in raw}
    layers = {name: _matrix(root["layers"][name]) for name in root.get("layers", ())}
    return AnnData(_matrix(root["X"]) if "X" in root else None, layers=layers, **slots)


def _matrix(element: Any) -> Any:
    return (read_elem_lazy if element.attrs.get("encoding-type") in _LAZY_ENCODINGS else anndata.io.read_elem)(element)


def _restore_names(table: pd.DataFrame) -> None:
    """SeuratDisk leaves the names in a column "_index", which anndata can read but not write."""
    if "_index" not in table:
        return
    names = pd.Index(table.pop("_index").astype(str).to_numpy())
    if list(table.index.astype(str)) == list(map(str, range(len(table)))):
        table.index = names
    elif not table.index.equals(names):
        table["original_index"] = names


def read_spatialdata(path: Path, table: str | None, lazy: bool) -> AnnData:
    """One table of the store, with the centres of the shapes or labels that it describes if it has no positions."""
    tables = {found.name: found for found in sorted(path.glob("table*/*")) if is_anndata_zarr(found)}
    if not tables:
        found = sorted(entry.name for entry in path.iterdir() if entry.is_dir())
        raise ValueError(f"Expected an AnnData or a SpatialData with a table in the store {path}, and found {found}.")
    if table not in tables and (table is not None or len(tables) > 1):
        raise ValueError(f"{path} holds the tables {list(tables)}. Choose one, as with table={next(iter(tables))!r}.")
    adata = read_store(tables[table or next(iter(tables))], lazy)
    if usual_key(adata, keys.SPATIAL) not in adata.obsm and adata.uns.get(keys.SPATIALDATA, {}).get("region_key"):
        adata.obsm[keys.SPATIAL] = _centres(path, adata)
    return adata


def _centres(path: Path, adata: AnnData) -> np.ndarray:
    try:
        import spatialdata
    except ImportError:
        raise ValueError(
            f"The table in {path} has no positions of its own, and finding them from the store's shapes needs "
            "spatialdata. Install it: pip install spatialdata"
        ) from None
    store, link = spatialdata.read_zarr(path, ("shapes", "labels", "points")), adata.uns[keys.SPATIALDATA]
    regions, centres = adata.obs[link["region_key"]], np.full((adata.n_obs, 2), np.nan)
    for region in regions.unique():
        if (element := store.get(region)) is None:
            raise ValueError(f"The table in {path} describes {region!r}, which is not in the store.")
        system = next(iter(spatialdata.transformations.get_transformation(element, get_all=True)))
        found = spatialdata.get_centroids(element, system).compute()
        rows = (regions == region).to_numpy()
        centres[rows] = found.reindex(adata.obs[link["instance_key"]][rows])[["x", "y"]]
    return centres
