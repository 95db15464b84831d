"""`si.read`: from whatever an instrument or a converter wrote, to an AnnData."""

import warnings
from os import PathLike
from pathlib import Path

import h5py
from anndata import AnnData, OldFormatWarning

from scimpeller._files.layouts import read_file, read_folder
from scimpeller._files.platforms import listing
from scimpeller._files.stores import is_anndata_zarr, is_zarr, read_spatialdata, read_store


def read(
    path: str | PathLike[str], *, bin_size: int | None = None, table: str | None = None, lazy: bool = False
) -> AnnData:
    """Read an instrument's output folder or a data file, with the cells' positions in ``obsm["spatial"]``.

    It reads the output of Cell Ranger, Space Ranger (Visium and Visium HD), Xenium, MERSCOPE and CosMx, a 10x ``.h5``
    or ``matrix.mtx``, an ``.h5ad``, and a ``.zarr`` of AnnData or SpatialData. Antibodies, controls and all genomes are
    kept, and ``var["feature_types"]`` says which features are genes. An instrument's repeated gene names are numbered.

    Parameters
    ----------
    path
        The folder or file. In a folder with several samples, name the file that holds one sample's counts.
    bin_size
        For Visium HD, the side of a bin in micrometres. By default 8, or the only size that is there.
    table
        For a SpatialData store with several tables, the one to read.
    lazy
        Leave the matrices of an ``.h5ad`` or a ``.zarr`` on disk, as dask arrays.

    Examples
    --------
    >>> import tempfile
    >>> import scimpeller as si
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     si.datasets.tissue(n_cells=100, n_genes=50).write_h5ad(f"{folder}/tissue.h5ad")
    ...     si.read(f"{folder}/tissue.h5ad").obsm["spatial"].shape
    (100, 2)
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    is_spatialdata, is_plain_folder = is_zarr(path) and not is_anndata_zarr(path), path.is_dir() and not is_zarr(path)
    if table is not None and not is_spatialdata:
        raise ValueError(f"table={table!r} is for a SpatialData store, which {path} is not.")
    if bin_size is not None and not is_plain_folder:
        raise ValueError(f"bin_size is for a folder of Visium HD, which {path} is not.")
    if is_plain_folder and path.suffix == ".zarr":
        raise ValueError(f"{path} is damaged: expected a .zgroup or a zarr.json in it, and found {listing(path)}.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", OldFormatWarning)
            if is_spatialdata:
                return read_spatialdata(path, table, lazy)
            if is_plain_folder:
                return read_folder(path, bin_size)
            if is_zarr(path) or _is_h5ad(path):
                return read_store(path, lazy)
            return read_file(path, h5py.is_hdf5(path))
    except (MemoryError, PermissionError):
        raise
    except Exception as error:  # each library has errors of its own for a bad file
        if type(error) is ValueError and str(path) in str(error):  # one of ours, which names the file and the cause
            raise
        raise ValueError(f"Cannot read {path}: a file is damaged, or is not what its name says ({error}).") from error


def _is_h5ad(path: Path) -> bool:
    if path.suffix != ".h5ad" and not h5py.is_hdf5(path):
        return False
    with h5py.File(path, "r") as file:
        return "obs" in file
