import logging
import os
import signal
import stat
from threading import get_ident
from types import SimpleNamespace

import anndata
import h5py
import instruments
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, dense, shared_path
from scipy import io

import scimpeller as si
from scimpeller._gene_model.expression import Expression
from scimpeller.cli import main


def run(*arguments):
    return main(list(map(str, arguments)))


def read(path):
    return anndata.read_zarr(path) if path.suffix == ".zarr" else anndata.read_h5ad(path)


def files(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def source(tissue, tmp_path):
    tissue.write_h5ad(tmp_path / "in.h5ad")
    return tmp_path / "in.h5ad"


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr("scimpeller.tl._run.impute_by_training", lambda *given: pytest.fail("training began"))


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
    assert si.read(source, lazy=True).raw is None
    tissue.raw = tissue.copy()
    getattr(tissue[:, :50].copy(), f"write_{suffix}")(source)
    assert hasattr(si.read(source, lazy=True).raw.X, "compute")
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
        (["in.h5ad", "in.h5ad", "--overwrite", "--layer", "nope"], "--layer nope is not in layers"),
        (["in.h5ad", "out.h5ad", "--bin-size", "8"], "--bin-size is for a folder of Visium HD"),
        (["in.h5ad", "out.h5ad", "--n-jobs", "0"], "--n-jobs must"),
        (["in.h5ad", "out.h5ad", "--model", "in.h5ad"], "not a scimpeller model"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(tissue, tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    tissue.write_h5ad("in.h5ad")
    (tmp_path / "truncated.h5ad").write_bytes((tmp_path / "in.h5ad").read_bytes()[:50_000])
    (tmp_path / "folder.zarr").mkdir()

    before = files(tmp_path)
    assert run("impute", *arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert files(tmp_path) == before


def test_demo(tmp_path, capsys):
    assert run("demo", "--picture", tmp_path / "demo.png") == 0
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")
    assert "Held-out score" in capsys.readouterr().out


def test_an_instruments_folder_gives_the_result_of_a_clean_copy(tissue, imputed, tmp_path, caplog):
    blank = np.random.default_rng(0).poisson(3, (600, 1))
    var = pd.DataFrame(index=[*tissue.var_names, "Blank-1"])
    panel = anndata.AnnData(np.hstack([dense(tissue.X), blank]), tissue.obs[[]], var, obsm=dict(tissue.obsm))
    with caplog.at_level(logging.INFO, "scimpeller"):
        assert run("impute", instruments.merscope(tmp_path, panel), tmp_path / "out.h5ad") == 0
    assert_same(read(tmp_path / "out.h5ad").layers["imputed"], np.hstack([imputed.layers["imputed"], blank]))
    assert "Space was used" in caplog.text


def test_fit_makes_the_model_that_impute_applies(tissue, source, tmp_path):
    model = tmp_path / "model.safetensors"
    assert run("fit", source, model) == 0
    assert run("impute", source, tmp_path / "out.h5ad", "--model", model) == 0
    si.tl.impute(tissue, model=si.load(model))
    assert_same(read(tmp_path / "out.h5ad").layers["imputed"], tissue.layers["imputed"])
    before = files(tmp_path)
    assert (run("fit", source, model), run("fit", source, source, "--overwrite")) == (1, 1)
    assert files(tmp_path) == before


def test_the_output_has_only_what_anndata_0_10_reads(tissue, tmp_path):
    tissue.obs["note"] = pd.array([f"note {number}" for number in range(599)] + [None], dtype="string")
    tissue.obs_names = tissue.obs_names.astype("string")
    tissue.uns["notes"] = {"table": tissue.obs[["note"]][:5].reset_index(drop=True)}
    with anndata.settings.override(allow_write_nullable_strings=True):
        tissue.write_h5ad(tmp_path / "in.h5ad", convert_strings_to_categoricals=False)
    assert run("impute", tmp_path / "in.h5ad", tmp_path / "out.h5ad") == 0
    encodings = set()
    with h5py.File(tmp_path / "out.h5ad") as file:
        file.visititems(lambda name, item: encodings.add(item.attrs.get("encoding-type")))
    assert not encodings & {"null", "nullable-string-array"}
    assert list(read(tmp_path / "out.h5ad").obs["note"][:-1]) == list(tissue.obs["note"][:-1])


@pytest.mark.usefixtures("no_training")
def test_too_little_room_is_found_before_training(source, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=100_000))
    assert run("impute", source, tmp_path / "out.h5ad") == 1
    assert "0.1 MB are free" in capsys.readouterr().err


@pytest.mark.usefixtures("no_training")
def test_a_column_that_cannot_be_written_is_found_before_training(tissue, source, tmp_path, monkeypatch, capsys):
    tissue.obs["mixed"] = [1, "a"] * 300
    monkeypatch.setattr("scimpeller.cli._commands._read", lambda *given: tissue)
    assert run("impute", source, tmp_path / "out.h5ad") == 1
    assert "'mixed'" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_a_disk_that_fills_gives_one_line(tissue, source, tmp_path, capsys, suffix):
    tissue.obsm["many_chunks"] = np.random.default_rng(0).random((600, 3000))  # which zarr writes side by side
    tissue.write_h5ad(source)
    resource, target = pytest.importorskip("resource"), tmp_path / f"out.{suffix}"
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        status = run("impute", source, target)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1
    assert capsys.readouterr().err.splitlines()[-1] == f"scimpeller: error: Cannot write {target}: File too large."
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_sigterm_while_writing_leaves_the_old_output(source, tmp_path, monkeypatch):
    (tmp_path / "out.h5ad").write_text("old")
    before, predict = files(tmp_path), Expression.of_genes
    sent = []

    def terminate_once(*given):
        if not sent:
            sent.append(os.kill(os.getpid(), signal.SIGTERM))
        return predict(*given)

    monkeypatch.setattr(Expression, "of_genes", terminate_once)
    assert run("impute", source, tmp_path / "out.h5ad", "--overwrite") == 128 + signal.SIGTERM
    assert files(tmp_path) == before
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_overwriting_the_input_keeps_its_permissions(source, imputed):
    source.chmod(0o640)
    assert run("impute", source, source, "--overwrite") == 0
    assert stat.S_IMODE(source.stat().st_mode) == 0o640
    assert_same(read(source).layers["imputed"], imputed.layers["imputed"])
