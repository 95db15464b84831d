"""Every layout gives back the counts and positions that went into it."""

from functools import partial

import anndata
import h5py
import instruments
import numpy as np
import pandas as pd
import pytest
from helpers import dense, optional, shared_path

import scimpeller as si


@pytest.fixture
def toy(tissue):
    return anndata.AnnData(
        tissue.X[:40, :12], tissue.obs[[]][:40], tissue.var[[]][:12], obsm={"spatial": tissue.obsm["spatial"][:40]}
    )


def assert_read(found, toy, spatial=True):
    np.testing.assert_array_equal(dense(found.X), dense(toy.X))
    assert list(found.var_names) == list(toy.var_names)
    if spatial:
        np.testing.assert_allclose(found.obsm["spatial"], toy.obsm["spatial"], rtol=1e-6)


SPATIAL_LAYOUTS = {
    "visium": instruments.visium,
    "visium_in_outs": lambda folder, adata: instruments.visium(folder / "outs", adata).parent,
    "visium_without_a_header": partial(instruments.visium, positions="tissue_positions_list.csv"),
    "visium_without_optional_files": partial(instruments.visium, images=(), scale_factors=False),
    "visium_parquet": partial(instruments.visium, positions="tissue_positions.parquet"),
    "xenium": instruments.xenium,
    "xenium_parquet": partial(instruments.xenium, cells="cells.parquet"),
    "merscope": instruments.merscope,
    "merscope_from_a_spreadsheet": partial(
        instruments.merscope, sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "cosmx": instruments.cosmx,
}


@pytest.mark.parametrize("layout", SPATIAL_LAYOUTS)
def test_spatial_layouts(toy, tmp_path, layout):
    assert_read(si.read(SPATIAL_LAYOUTS[layout](tmp_path, toy)), toy)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize(("prefix", "features"), [("", "genes"), ("GSM1_", "features")])
def test_matrix_folders(toy, tmp_path, compressed, prefix, features):
    found = si.read(instruments.matrix_folder(tmp_path, toy, prefix, compressed, features))
    assert_read(found, toy, spatial=False)
    assert list(found.obs_names) == list(toy.obs_names)


def test_of_several_samples_one_must_be_named(toy, tmp_path):
    instruments.matrix_folder(tmp_path, toy, "GSM1_")
    instruments.matrix_folder(tmp_path, toy[:10], "GSM2_")
    with pytest.raises(ValueError, match=r"several matrices.*GSM1_matrix.*GSM2_matrix"):
        si.read(tmp_path)
    assert_read(si.read(tmp_path / "GSM2_matrix.mtx"), toy[:10], spatial=False)


def test_visium_keeps_antibodies_and_the_images_that_are_there(toy, tmp_path):
    toy.var["feature_types"] = ["Gene Expression"] * 10 + ["Antibody Capture"] * 2
    found = si.read(instruments.visium(tmp_path / "brain", toy, images=("lowres",)))
    assert list(found.var["feature_types"]) == list(toy.var["feature_types"])
    assert list(found.uns["spatial"]["brain"]["images"]) == ["lowres"]
    assert found.uns["spatial"]["brain"]["scalefactors"] == {"tissue_lowres_scalef": 0.5}


def test_visium_as_10x_offers_it_with_a_prefix_on_the_matrix_alone(toy, tmp_path):
    matrix = instruments.visium(tmp_path, toy) / "filtered_feature_bc_matrix.h5"
    matrix.rename(tmp_path / f"Mouse_Brain_{matrix.name}")
    assert_read(si.read(tmp_path), toy)


def test_ids_that_were_saved_as_floats(toy, tmp_path):
    path = instruments.cosmx(tmp_path, toy) / "run_metadata_file.csv"
    pd.read_csv(path).astype(float).to_csv(path, index=False)
    assert_read(si.read(tmp_path), toy)


def test_visium_hd_has_a_choice_of_bins(toy, tmp_path):
    for size, n_bins in ((2, 40), (8, 20), (16, 10)):
        folder = tmp_path / "binned_outputs" / f"square_{size:03}um"
        instruments.visium(folder, toy[:n_bins].copy(), "tissue_positions.parquet")
    assert_read(si.read(tmp_path), toy[:20])
    assert_read(si.read(tmp_path, bin_size=16), toy[:10])
    with pytest.raises(ValueError, match=r"\[2, 8, 16\].*none of 4"):
        si.read(tmp_path, bin_size=4)


def test_two_genomes_are_joined(toy, tmp_path):
    genomes = {"hg19": toy[:, :5].copy(), "mm10": toy[::-1, 5:].copy()}
    for name, adata in genomes.items():
        instruments.matrix_folder(tmp_path / "filtered_gene_bc_matrices" / name, adata, features="genes")
    for path in (tmp_path / "filtered_gene_bc_matrices", instruments.tenx_h5_by_genome(tmp_path / "two.h5", genomes)):
        found = si.read(path)
        assert_read(found, toy, spatial=False)
        assert list(found.var["genome"]) == ["hg19"] * 5 + ["mm10"] * 7


def test_long_ids_odd_names_and_blanks_survive_a_table(toy, tmp_path):
    toy.obs_names = [str(10**37 + number) for number in range(40)]
    toy.var_names = ["NA", "Blank-3", *toy.var_names[2:]]
    found = si.read(instruments.merscope(tmp_path, toy))
    assert_read(found, toy)
    assert list(found.obs_names) == list(toy.obs_names)
    assert list(found.var_names[found.var["feature_types"] != "Gene Expression"]) == ["Blank-3"]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("cell_metadata.csv", lambda lines: lines[:-3], "found none for 3"),
        ("cell_metadata.csv", lambda lines: [lines[0].replace("center_x", "x"), *lines[1:]], "columns .'center_x'."),
        ("cell_by_gene.csv", lambda lines: [*lines, lines[1]], "twice"),
        ("cell_by_gene.csv", lambda lines: [*lines[:-1], lines[-1].rpartition(",")[0] + ",many"], "found 'many'"),
        ("cell_by_gene.csv", lambda lines: [*lines[:-1], lines[-1].rpartition(",")[0]], "found nothing"),
    ],
)
def test_a_bad_table_is_named_with_its_fault(toy, tmp_path, name, change, message):
    path = instruments.merscope(tmp_path, toy) / name
    path.write_text("\n".join(change(path.read_text().splitlines())))
    with pytest.raises(ValueError, match=message) as error:
        si.read(tmp_path)
    assert name in str(error.value)


def test_an_unknown_folder_is_listed(tmp_path):
    (tmp_path / "cells.rds").touch()
    with pytest.raises(ValueError, match=r"Expected.*Xenium.*found a folder.*'cells.rds'"):
        si.read(tmp_path)
    with pytest.raises(ValueError, match="anndataR"):
        si.read(tmp_path / "cells.rds")


@pytest.mark.parametrize("lazy", [False, True])
def test_a_file_from_seurat(toy, tmp_path, lazy):
    toy.raw = toy
    toy.write_h5ad(path := tmp_path / "seurat.h5ad")
    with h5py.File(path, "r+") as file:
        for group in (file, file["raw"], file["raw/var"]):
            for key in {"encoding-type", "encoding-version", "column-order"} & set(group.attrs):
                del group.attrs[key]
    found = si.read(path, lazy=lazy)
    assert_read(found, toy)
    assert list(found.raw.var_names) == list(toy.var_names)
    assert "_index" not in found.raw.var


def test_a_spatialdata_table_gets_the_centres_of_its_shapes(toy, tmp_path):
    spatialdata = optional("spatialdata")
    spots = spatialdata.models.ShapesModel.parse(toy.obsm["spatial"].astype(float), geometry=0, radius=1)
    table = toy[::-1].copy()
    table.obs = table.obs.assign(region=pd.Categorical(["spots"] * 40), spot=np.arange(40)[::-1])
    del table.obsm["spatial"]
    table = spatialdata.models.TableModel.parse(table, region="spots", region_key="region", instance_key="spot")
    store = spatialdata.SpatialData(shapes={"spots": spots}, tables={"counts": table, "other": table[:5].copy()})
    store.write(path := tmp_path / "store.zarr")
    assert_read(si.read(path, table="counts"), toy[::-1])
    with pytest.raises(ValueError, match="table='counts'"):
        si.read(path)


@pytest.mark.parametrize("name", ["visium_raw_only", "visium_hd", "xenium", "cosmx", "merscope"])
def test_real_layouts_have_positions(name):
    adata = si.read(shared_path(name))
    assert adata.n_obs > 1
    assert np.isfinite(adata.obsm["spatial"]).all()
    assert len(np.unique(adata.obsm["spatial"], axis=0)) == adata.n_obs
