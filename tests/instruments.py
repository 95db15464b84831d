"""Small folders as instruments write them, from an object with counts and positions."""

import gzip
import json

import h5py
import numpy as np
import pandas as pd
from helpers import dense
from matplotlib.image import imsave
from scipy import io


def _matrix_group(group, adata, texts):
    numbers = {"data": adata.X.data.astype("i4"), "indices": adata.X.indices, "indptr": adata.X.indptr}
    group.update(numbers | {"shape": adata.shape[::-1]})
    for name, text in (texts | {"barcodes": adata.obs_names}).items():
        group[name] = np.array(list(text), "S")


def tenx_h5(path, adata):
    kinds = adata.var.get("feature_types", ["Gene Expression"] * adata.n_vars)
    texts = {"name": adata.var_names, "id": "id" + adata.var_names, "feature_type": kinds, "_all_tag_keys": ["genome"]}
    with h5py.File(path, "w") as file:
        _matrix_group(file.create_group("matrix"), adata, {f"features/{name}": text for name, text in texts.items()})
    return path


def tenx_h5_by_genome(path, genomes):
    with h5py.File(path, "w") as file:
        for name, adata in genomes.items():
            _matrix_group(file.create_group(name), adata, {"gene_names": adata.var_names, "genes": adata.var_names})
    return path


def matrix_folder(folder, adata, prefix="", compressed=False, features="features"):
    folder.mkdir(parents=True, exist_ok=True)
    kind = "\tGene Expression" if features == "features" else ""
    io.mmwrite(folder / f"{prefix}matrix.mtx", adata.X.T.astype(int))
    (folder / f"{prefix}barcodes.tsv").write_text("\n".join(adata.obs_names))
    (folder / f"{prefix}{features}.tsv").write_text("\n".join(f"id{name}\t{name}{kind}" for name in adata.var_names))
    for path in list(folder.iterdir()) if compressed else []:
        path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    return folder


def visium(folder, adata, positions="tissue_positions.csv", images=("hires", "lowres"), scale_factors=True):
    (spatial := folder / "spatial").mkdir(parents=True)
    tenx_h5(folder / "filtered_feature_bc_matrix.h5", adata)
    x, y = adata.obsm["spatial"].T
    table = pd.DataFrame({"barcode": adata.obs_names, "in_tissue": 1, "array_row": 0, "array_col": 0})
    table = table.assign(pxl_row_in_fullres=y, pxl_col_in_fullres=x)[::-1]
    if positions.endswith(".parquet"):
        table.to_parquet(spatial / positions, index=False)
    else:
        table.to_csv(spatial / positions, index=False, header="list" not in positions)
    if scale_factors:
        (spatial / "scalefactors_json.json").write_text(json.dumps({"tissue_lowres_scalef": 0.5}))
    for size in images:
        imsave(spatial / f"tissue_{size}_image.png", np.zeros((4, 4, 3)))
    return folder


def xenium(folder, adata, cells="cells.csv.gz"):
    tenx_h5(folder / "cell_feature_matrix.h5", adata)
    x, y = adata.obsm["spatial"].T
    table = pd.DataFrame({"cell_id": adata.obs_names, "x_centroid": x, "y_centroid": y, "cell_area": 9.5})[::-1]
    (table.to_parquet if cells.endswith(".parquet") else table.to_csv)(folder / cells, index=False)
    return folder


def _counts_table(adata):
    return pd.DataFrame(dense(adata.X).astype(int), index=adata.obs_names, columns=adata.var_names)


def merscope(folder, adata, **csv):
    x, y = adata.obsm["spatial"].T
    _counts_table(adata).rename_axis("cell").to_csv(folder / "cell_by_gene.csv", **csv)
    table = pd.DataFrame({"EntityID": adata.obs_names, "fov": 0, "center_x": x, "center_y": y})[::-1]
    table.to_csv(folder / "cell_metadata.csv", index=False, **csv)
    return folder


def cosmx(folder, adata):
    """Two fields of view, each of which numbers its cells from 1, and a row for the molecules outside any cell."""
    x, y = adata.obsm["spatial"].T
    ids = pd.DataFrame({"fov": np.arange(adata.n_obs) % 2 + 1, "cell_ID": np.arange(adata.n_obs) // 2 + 1})
    counts = ids.join(_counts_table(adata).reset_index(drop=True))
    pd.concat([counts[:1].assign(cell_ID=0), counts]).to_csv(folder / "run_exprMat_file.csv", index=False)
    ids.assign(CenterX_global_px=x, CenterY_global_px=y)[::-1].to_csv(folder / "run_metadata_file.csv", index=False)
    return folder
