"""Data files for the command line: read through the ecosystem's readers, and written a few genes at a time."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import anndata
import dask
import h5py
import numpy as np
import zarr
from anndata import AnnData
from anndata.experimental import read_elem_lazy

from scimpeller._files.atomic import replacing
from scimpeller._runtime.workers import resolve_threads, use_threads

FORMATS = (".h5ad", ".zarr")
_TENX = "filtered_feature_bc_matrix"


@contextmanager
def opened(path: Path) -> Iterator[AnnData]:
    """The data at `path`. The matrices of an .h5ad or .zarr stay on disk until they are needed."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    if path.suffix not in FORMATS:
        with _reading(path):
            adata = _read_10x(path)
        yield adata
        return
    with ExitStack() as stack:
        with _reading(path):
            group = stack.enter_context(_store(path, "r"))
            adata = _read_lazily(group) if "encoding-type" in group.attrs else anndata.read_h5ad(path)
        yield adata


def write_data(adata: AnnData, path: Path, n_jobs: int | None) -> None:
    """Write, taking the dense lazy matrices out of `adata` to store them in chunks like those that they come in."""
    lazy = {name: adata.layers.pop(name) for name, layer in [*adata.layers.items()] if name and _is_lazy_dense(layer)}
    groups = {"layers": lazy, "": {}}
    if _is_lazy_dense(adata.X):
        groups[""]["X"], adata.X = adata.X, None
    with replacing(path) as temporary:
        adata.write_zarr(temporary) if path.suffix == ".zarr" else adata.write_h5ad(temporary)
        with dask.config.set(num_workers=resolve_threads(n_jobs)), use_threads(1):  # within each of dask's
            for place, matrices in groups.items():
                with _store(temporary, "r+", place) as group:
                    for name, matrix in matrices.items():
                        chunks = (min(matrix.shape[0], 2**13), matrix.chunksize[1])
                        anndata.io.write_elem(group, name, matrix, dataset_kwargs={"chunks": chunks})
        if path.suffix == ".zarr":
            zarr.consolidate_metadata(str(temporary))


def _is_lazy_dense(matrix: Any) -> bool:
    return isinstance(getattr(matrix, "_meta", None), np.ndarray)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each reader has errors of its own for a bad file
        raise ValueError(f"Cannot read {path}: it is damaged or not what its name says ({error}).") from None


@contextmanager
def _store(path: Path, mode: Any, group: str = "") -> Iterator[Any]:
    if path.suffix == ".zarr":
        # Consolidated metadata forbids writing, and only zarr 3 would read it.
        options: dict[str, Any] = {"use_consolidated": False} if mode != "r" and zarr.__version__ >= "3" else {}
        yield zarr.open_group(str(path / group), mode=mode, **options)
    else:
        with h5py.File(path, mode) as file:
            yield file[f"/{group}"]


def _read_lazily(group: Any) -> AnnData:
    slots = [slot for slot in ("obs", "var", "obsm", "varm", "obsp", "varp", "uns") if slot in group]
    parts = {slot: anndata.io.read_elem(group[slot]) for slot in slots}
    if "raw/X" in group:
        raw = group["raw"]
        parts["raw"] = {key: (read_elem_lazy if key == "X" else anndata.io.read_elem)(raw[key]) for key in raw}
    layers = {name: read_elem_lazy(group["layers"][name]) for name in group.get("layers", ())}
    return AnnData(read_elem_lazy(group["X"]) if "X" in group else None, layers=layers, **parts)


def _read_10x(path: Path) -> AnnData:
    import scanpy as sc

    path = path / "outs" if (path / "outs").is_dir() else path
    if (path / "spatial").is_dir():
        return sc.read_visium(path, library_id=path.resolve().name)
    path = next((inner for inner in (path / f"{_TENX}.h5", path / _TENX) if inner.exists()), path)
    if path.is_dir():
        return sc.read_10x_mtx(path, gex_only=False)
    if path.suffix != ".h5":
        raise ValueError("expected .h5ad, .zarr, a 10x .h5, or a 10x or Space Ranger folder")
    return sc.read_10x_h5(path, gex_only=False)
