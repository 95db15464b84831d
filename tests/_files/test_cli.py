from threading import get_ident

import anndata
import numpy as np
import pytest
from helpers import assert_same, dense, shared_path
from scipy import io

import scimpeller as si
from scimpeller._files.data_file import opened
from scimpeller._gene_model.expression import Expression
from scimpeller.cli import main


def run(*arguments):
    return main(list(map(str, arguments)))


def read(path):
    return anndata.read_zarr(path) if path.suffix == ".zarr" else anndata.read_h5ad(path)


@pytest.mark.parametrize(("before", "after"), [("h5ad", "zarr"), ("zarr", "h5ad")])
def test_round_trip(tissue, imputed, tmp_path, before, after):
    tissue.raw = tissue.copy()
    getattr(tissue, f"write_{before}")(source := tmp_path / f"in.{before}")
    target = tmp_path / f"out.{after}"
    assert run("impute", source, target) == 0
    result = read(target)
    assert_same(result.layers["imputed"], imputed.layers["imputed"])
    for found, expected in (
        (result.X, tissue.X),
        (result.raw.X, tissue.X),
        (result.layers["truth"], tissue.layers["truth"]),
    ):
        np.testing.assert_array_equal(dense(found), dense(expected))
    assert run("impute", source, target, "--overwrite", "--genes", "gene3", "--no-spatial", "--uncertainty") == 0
    assert read(target).layers["imputed_sd"].shape == (600, 1)
    assert {path.name for path in tmp_path.iterdir()} == {source.name, target.name}


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_raw_stays_on_disk(tissue, imputed, tmp_path, suffix):
    getattr(tissue, f"write_{suffix}")(source := tmp_path / f"in.{suffix}")
    with opened(source) as adata:
        assert adata.raw is None
    tissue.raw = tissue.copy()
    getattr(tissue[:, :50].copy(), f"write_{suffix}")(source)
    with opened(source) as adata:
        assert hasattr(adata.raw.X, "compute")
    assert run("impute", source, tmp_path / "out.h5ad", "--use-raw") == 0
    assert_same(read(tmp_path / "out.h5ad").layers["imputed"], imputed.layers["imputed"][:, :50])


def test_the_layer_is_written_on_the_threads_given(tmp_path, monkeypatch):
    si.datasets.tissue(n_cells=200, n_genes=600).write_h5ad(tmp_path / "in.h5ad")
    used, predict = set(), Expression.of_genes
    monkeypatch.setattr(Expression, "of_genes", lambda *given: used.add(get_ident()) or predict(*given))
    assert run("impute", tmp_path / "in.h5ad", tmp_path / "out.h5ad", "--n-jobs", 1) == 0
    assert len(used) == 1


def test_a_10x_folder(tissue, tmp_path):
    io.mmwrite(tmp_path / "matrix.mtx", tissue.X.T.astype(int))
    (tmp_path / "barcodes.tsv").write_text("\n".join(tissue.obs_names))
    (tmp_path / "genes.tsv").write_text("\n".join(f"id{name}\t{name}" for name in tissue.var_names))
    assert run("impute", tmp_path, tmp_path / "out.h5ad") == 0
    assert read(tmp_path / "out.h5ad").var_names.equals(tissue.var_names)


@pytest.mark.parametrize(("inner", "graph"), [("", "built"), ("filtered_feature_bc_matrix.h5", "none")])
def test_space_ranger_output(tmp_path, inner, graph):
    assert run("impute", shared_path("spaceranger_small") / inner, tmp_path / "out.h5ad") == 0
    assert read(tmp_path / "out.h5ad").uns["imputed"]["graphs"]["spatial"] == graph


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["in.h5ad", "in.h5ad"], "--overwrite"),
        (["absent.h5ad", "out.h5ad"], "does not exist"),
        (["in.h5ad", "absent/out.h5ad"], "does not exist"),
        (["truncated.h5ad", "out.h5ad"], "damaged"),
        (["folder.zarr", "out.h5ad"], "damaged"),
        (["in.h5ad", "folder.zarr", "--overwrite"], "not a zarr store"),
        (["in.h5ad", "out.csv"], "must end in"),
        (["in.h5ad", "in.h5ad", "--overwrite", "--layer", "nope"], "layer='nope'"),
        (["in.h5ad", "out.h5ad", "--model", "in.h5ad"], "not a scimpeller model"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(tissue, tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    tissue.write_h5ad("in.h5ad")
    (tmp_path / "truncated.h5ad").write_bytes((tmp_path / "in.h5ad").read_bytes()[:50_000])
    (tmp_path / "folder.zarr").mkdir()

    def files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before = files()
    assert run("impute", *arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert files() == before


def test_demo(tmp_path, capsys):
    assert run("demo", "--picture", tmp_path / "demo.png") == 0
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")
    assert "Held-out score" in capsys.readouterr().out
