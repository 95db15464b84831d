"""The count matrices of 10x Genomics, with all their features and genomes.

scanpy's readers take one genome, expect compression or none by a folder's age, and fail on files that R wrote.
"""

from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import io, sparse

from scimpeller._anndata import keys
from scimpeller._anndata.containers import checked
from scimpeller._files.tables import read_text

_FEATURE_COLUMNS = ("gene_ids", "name", keys.FEATURE_TYPES)


def read_h5(path: Path) -> AnnData:
    with h5py.File(path, "r") as file:
        # Before Cell Ranger 3 each genome had a group of its own.
        groups = {name: item for name, item in file.items() if isinstance(item, h5py.Group) and "barcodes" in item}
        if not groups:
            raise ValueError(
                f"Expected a 10x count matrix or an AnnData in {path}, and found the groups {list(file)[:8]}."
            )
        return join_genomes({name: _read_group(group) for name, group in groups.items()})


def _read_group(group: h5py.Group) -> AnnData:
    def text(dataset: h5py.Dataset) -> np.ndarray:
        return dataset.asstr("utf-8")[:]

    if "features" in group:
        names = {"id": "gene_ids", "feature_type": keys.FEATURE_TYPES}
        features = group["features"]
        var = pd.DataFrame(
            {
                names.get(name, name): text(item) if h5py.check_string_dtype(item.dtype) else item[:]
                for name, item in features.items()
                if isinstance(item, h5py.Dataset) and name != "_all_tag_keys" and item.shape == features["name"].shape
            }
        )
    else:
        var = pd.DataFrame({"name": text(group["gene_names"]), "gene_ids": text(group["genes"])})
    indices, indptr = (group[name][:].astype(np.int64, copy=False) for name in ("indices", "indptr"))
    n_genes, n_cells = map(int, group["shape"][:])
    matrix = sparse.csr_matrix((group["data"][:].astype(np.float32), indices, indptr), (n_cells, n_genes))
    return _as_object(checked(matrix), text(group["barcodes"]), var)


def read_mtx(matrix: Path, features: Path, barcodes: Path) -> AnnData:
    counts = sparse.csr_matrix(io.mmread(matrix).T, dtype=np.float32)
    var, cells = (read_text(path, header=None, dtype=str).dropna(how="all") for path in (features, barcodes))
    if counts.shape != (len(cells), len(var)):
        raise ValueError(
            f"Expected {counts.shape[1]:,} rows in {features.name} and {counts.shape[0]:,} in {barcodes.name}, as "
            f"{matrix} has genes and cells, and found {len(var):,} and {len(cells):,}. Neither may have a header."
        )
    var = var.dropna(axis=1, how="all").fillna("").map(str.strip)
    var = var.rename(columns=lambda at: _FEATURE_COLUMNS[at] if at < len(_FEATURE_COLUMNS) else f"column_{at + 1}")
    if "name" not in var:
        var = var.rename(columns={"gene_ids": "name"})
    return _as_object(counts, cells[0].str.strip().to_numpy(), var)


def _as_object(counts: sparse.csr_matrix, cells: np.ndarray, var: pd.DataFrame) -> AnnData:
    names = anndata.utils.make_index_unique(pd.Index(var.pop("name").to_numpy(), dtype=object))
    return AnnData(counts, obs=pd.DataFrame(index=pd.Index(cells, dtype=object)), var=var.set_axis(names))


def join_genomes(genomes: dict[str, AnnData]) -> AnnData:
    """The genes of all, with `var["genome"]` if there are several."""
    if len(genomes) == 1:
        return next(iter(genomes.values()))
    cells = pd.Index(np.concatenate([genome.obs_names for genome in genomes.values()])).unique()
    blocks = [
        sparse.identity(len(cells), np.float32, "csc")[:, cells.get_indexer(genome.obs_names)] @ genome.X
        for genome in genomes.values()
    ]
    var = pd.concat(genome.var.assign(genome=name, name=genome.var_names) for name, genome in genomes.items())
    return _as_object(sparse.hstack(blocks, format="csr"), cells.to_numpy(), var)
