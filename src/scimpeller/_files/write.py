"""Writing an .h5ad or a .zarr a few genes at a time, in a form that older releases of anndata can read."""

import io
import shutil
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anndata
import dask
import h5py
import numpy as np
import pandas as pd
import zarr
from anndata import AnnData
from dask.callbacks import Callback

from scimpeller._anndata.on_disk import ANNOTATIONS
from scimpeller._files.atomic import beside, replacing
from scimpeller._runtime.workers import resolve_threads, use_threads

_CHUNK_CELLS = 2**13


def check_can_write(adata: AnnData, path: Path, n_values: int) -> None:
    """Try the annotations, and see that an .h5ad has room for `n_values` more. A .zarr is compressed, so it may fit."""
    annotations = {name: value for name, value in _elements(adata).items() if name.endswith(("obs", "var", "uns"))}
    with beside(path) as temporary:
        free = shutil.disk_usage(temporary.parent).free
        if path.suffix == ".h5ad" and 4 * n_values > free:
            raise OSError(
                f"Cannot write {path}: the result needs {4 * n_values / 1e6:,.1f} MB, and {free / 1e6:,.1f} MB are "
                "free on that disk. Write it elsewhere, or ask for fewer with genes=[...]."
            )
        _Job(annotations, temporary).run(n_jobs=1)


def write_data(adata: AnnData, path: Path, n_jobs: int | None) -> None:
    with replacing(path) as temporary:
        _Job(_elements(adata), temporary).run(n_jobs)


def _elements(adata: AnnData) -> dict[str, Any]:
    """By their place in the file. anndata's own writers would store an absent `raw` as a None."""
    adata.strings_to_categoricals()
    elements = {slot: _plain_text(getattr(adata, slot)) for slot in ANNOTATIONS}
    elements |= {"X": adata.X, "layers": {}} | {f"layers/{key}": layer for key, layer in adata.layers.items() if key}
    if (raw := adata.raw) is not None:
        elements |= {"raw/X": raw.X, "raw/var": _plain_text(raw.var), "raw/varm": _plain_text(raw.varm)}
    return {name: value for name, value in elements.items() if value is not None}


def _plain_text(table: Any) -> Any:
    """A table, or a dict with tables in it, without pandas' own string type, which anndata 0.10 cannot read."""
    if isinstance(table, Mapping):
        return {key: _plain_text(item) for key, item in table.items()}
    if not isinstance(table, pd.DataFrame):
        return table
    table = table.copy(deep=False)
    if isinstance(table.index.dtype, pd.StringDtype):
        table.index = table.index.astype(object)
    for name, column in table.items():
        if isinstance(column.dtype, pd.StringDtype) and not column.hasnans:
            table[name] = column.astype(object)
        elif isinstance(getattr(column.dtype, "categories", column).dtype, pd.StringDtype):
            groups = pd.Categorical(column)
            table[name] = pd.Categorical.from_codes(groups.codes, groups.categories.astype(object), groups.ordered)
    return table


class _Job:
    """Writes on a thread of its own, so that Ctrl-C or a signal never lands inside HDF5 or leaves a writer running."""

    def __init__(self, elements: dict[str, Any], path: Path) -> None:
        self.elements, self.path = elements, path
        self.failure: BaseException | None = None

    def run(self, n_jobs: int | None) -> None:
        with use_threads(1), ThreadPoolExecutor(1) as thread:  # one thread of BLAS within each of dask's
            try:
                thread.submit(self._write_all, resolve_threads(n_jobs)).result()
            except BaseException as error:
                self.failure = self.failure or error
        self._stop_if_failed()

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = self.failure or error

    def _stop_if_failed(self, *_: Any) -> None:
        if self.failure is not None:
            raise self.failure

    def _write_all(self, n_threads: int) -> None:
        with self._opened() as root, ThreadPoolExecutor(n_threads) as pool:
            root.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
            if "raw/var" in self.elements:
                root.create_group("raw").attrs.update({"encoding-type": "raw", "encoding-version": "0.1.0"})
            with dask.config.set(scheduler="threads", pool=pool), Callback(pretask=self._stop_if_failed):
                for name, value in self.elements.items():
                    self._stop_if_failed()
                    _write_element(root, name, value)
        if self.path.suffix == ".zarr":
            zarr.consolidate_metadata(str(self.path))

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        if self.path.suffix != ".zarr":
            with _UnfailingFile(self) as stream, h5py.File(stream, "w") as file:
                yield file
        elif zarr.__version__ < "3":
            yield zarr.open_group(str(self.path), mode="w")
        else:  # older releases of anndata read only version 2 of the format
            yield zarr.open_group(_unfailing_store(self), mode="w", zarr_format=2)


def _unfailing_store(job: _Job) -> Any:
    """Tells its job of a full disk, and not zarr, which would go on writing other chunks while they are removed."""

    class Store(zarr.storage.LocalStore):
        async def set(self, key: str, value: Any) -> None:
            if job.failure is None:
                with job.noting_errors():
                    await super().set(key, value)

    return Store(job.path)


class _UnfailingFile(io.FileIO):
    """Tells its job of a full disk, and not HDF5, which crashes when it closes a file that it could not write."""

    def __init__(self, job: _Job) -> None:
        super().__init__(job.path, "w+")
        self.job = job

    def write(self, data: Any) -> int:
        left = whole = memoryview(data).cast("B")
        with self.job.noting_errors():
            while left:
                left = left[super().write(left) :]
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        with self.job.noting_errors():
            super().truncate(size)
        return size or 0


def _write_element(root: Any, name: str, value: Any) -> None:
    options = {}
    if isinstance(getattr(value, "_meta", None), np.ndarray):  # lazy and dense: stored in chunks like its own
        options["chunks"] = min(value.shape[0], _CHUNK_CELLS), value.chunksize[1]
    parent, _, key = name.partition("/")
    group, key = (root[parent], key) if key else (root, parent)
    try:
        anndata.io.write_elem(group, key, value, dataset_kwargs=options)
    except (OSError, MemoryError):
        raise
    except Exception as error:  # anndata, h5py and zarr each have their own
        cause = " ".join([str(error), *getattr(error, "__notes__", [])])
        raise ValueError(f"The input's {name} cannot be written in this format: {cause}") from None
