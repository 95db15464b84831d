"""Fitting once, and applying again."""

from pathlib import Path

import anndata
import numpy as np
import pytest
from helpers import assert_same, dense, divergence
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import scimpeller as si

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def sections():
    both = si.datasets.tissue(n_cells=1800, n_genes=200, n_sections=2)
    return [both[both.obs["section"] == name].copy() for name in ("s1", "s2")]


@pytest.fixture(scope="module")
def model(sections):
    return si.tl.fit(sections[0])


def error_of(adata, genes=slice(None)):
    return divergence(adata[:, genes].layers["truth"], adata[:, genes].layers["imputed"])


def test_a_new_section_is_imputed_without_training(sections, model, monkeypatch):
    fresh = si.tl.impute(sections[1], copy=True)
    monkeypatch.setattr("scimpeller._encoders.fit.train", None)
    applied = si.tl.impute(sections[1], model=model, copy=True)
    assert applied.uns["imputed"]["scores"]["bits"] > 0.9 * fresh.uns["imputed"]["scores"]["bits"]
    assert error_of(applied) < 0.25 * divergence(applied.layers["truth"], applied.X)


def test_genes_are_matched_by_name(sections, model):
    expected = si.tl.impute(sections[1], model=model, copy=True)
    other = sections[1][:, np.random.default_rng(0).permutation(200)[:170]].copy()
    other.var_names = ["new", *other.var_names[1:]]
    si.tl.impute(other, model=model)
    assert error_of(other, other.var_names[1:]) < 1.4 * error_of(expected, other.var_names[1:])
    assert other.uns["imputed"]["unknown_genes"].tolist() == ["new"]
    np.testing.assert_array_equal(other.layers["imputed"][:, 0] > 0, dense(other.X)[:, 0] > 0)


def test_what_a_model_cannot_be_applied_to(sections, model):
    with pytest.raises(ValueError, match="model's input genes"):
        si.tl.impute(sections[1][:, :60].copy(), model=model)
    with pytest.raises(ValueError, match="needs coordinates"):
        si.tl.impute(sections[1], model=model, spatial_key=None)
    with pytest.raises(ValueError, match="its own method"):
        si.tl.impute(sections[1], model=model, n_layers=3)


@pytest.mark.parametrize("settings", [{"path_length": (3, 2)}, {"method": "gaegat", "max_rounds": 1}], ids=str)
def test_saving_and_loading(sections, settings, tmp_path):
    model = si.tl.fit(sections[0], max_steps=30, **settings)
    model.save(tmp_path / "model.safetensors")
    first, second = (
        si.tl.impute(sections[1], model=m, copy=True) for m in (model, si.load(tmp_path / "model.safetensors"))
    )
    np.testing.assert_array_equal(first.layers["imputed"], second.layers["imputed"])
    assert [path.name for path in tmp_path.iterdir()] == ["model.safetensors"]


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-100], lambda b: b[:-1] + bytes([b[-1] ^ 1]), lambda b: b"", lambda b: b"text" * 9]
)
def test_a_damaged_file_is_refused(model, tmp_path, damage):
    model.save(path := tmp_path / "model")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match="damaged"):
        si.load(path)


def test_a_newer_format_is_refused(model, tmp_path):
    model.save(path := tmp_path / "model")
    with safe_open(path, "numpy") as file:
        save_file(load_file(path), tmp_path / "newer", file.metadata() | {"format_version": "99"})
    with pytest.raises(ValueError, match="Upgrade"):
        si.load(tmp_path / "newer")


@pytest.mark.parametrize("version", [1, 2])
def test_each_format_version_still_opens_and_predicts(version):
    stored = anndata.read_h5ad(FIXTURES / "result_v1.h5ad")
    assert si.pl.report(stored, show=False).shape == (2, 2)
    again = si.tl.impute(stored, model=si.load(FIXTURES / f"model_v{version}.safetensors"), copy=True)
    assert again.uns["imputed"]["scores"]["optimistic"] == (version > 1)
    assert divergence(stored.layers["imputed"], again.layers["imputed"]) < 1e-3
    assert_same(again.layers["imputed"].sum(1), stored.layers["imputed"].sum(1))


def test_a_gaegat_model_of_format_1_embeds_as_it_did():
    stored = anndata.read_h5ad(FIXTURES / "result_v1.h5ad")
    cells = anndata.AnnData(stored.X, var=stored.var[[]])
    si.tl.impute(cells, model=si.load(FIXTURES / "model_v1_gaegat.safetensors"))
    np.testing.assert_allclose(cells.obsm["X_imputed"], np.load(FIXTURES / "model_v1_gaegat_embedding.npy"), atol=1e-3)


def test_a_models_own_cells_are_marked_optimistic(sections, model, tmp_path):
    model.save(tmp_path / "model")
    some = sections[0][:400, ::-1].copy()
    some.X = np.log1p(dense(some.X))
    for adata, seen in ((sections[0], True), (some, True), (sections[1], False)):
        result = si.tl.impute(adata, model=si.load(tmp_path / "model"), copy=True)
        assert result.uns["imputed"]["scores"]["optimistic"] == seen
