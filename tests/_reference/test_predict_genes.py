"""Genes from a reference, against a simulation's truth and real data from another study."""

import anndata
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from helpers import assert_same, dense, fingerprint, real, shares
from scipy import stats
from sklearn.linear_model import Ridge as LibraryRidge
from sklearn.metrics import roc_auc_score

import scimpeller as si
from scimpeller._anndata.gene_names import match_genes
from scimpeller._reference.linear import Ridge, correlations
from scimpeller.cli import main

N_PANEL = 100


@pytest.fixture(scope="module")
def pair():
    """A panel whose probes differ in efficiency, a reference, and the counts that the panel hid."""
    whole, rng = si.datasets.tissue(n_cells=2400, n_genes=300, depth=600, spillover=0), np.random.default_rng(0)
    whole = whole[:, rng.permutation(300)]
    reference = AnnData(whole.X[1::2].copy(), whole.obs[["cell_type"]][1::2].copy(), whole.var.copy())
    tissue = whole[::2].copy()
    tissue.X = rng.poisson(tissue.layers["truth"] * rng.lognormal(0, 0.5, 300))
    return tissue[:, :N_PANEL].copy(), reference, tissue[:, N_PANEL:].copy()


@pytest.fixture(scope="module")
def result(pair):
    return si.tl.predict_genes(pair[0], reference=pair[1], labels_key="cell_type")


def real_r(result, panel, hidden):
    depth = dense(panel.X).sum(1, keepdims=True)
    logged = np.log1p(dense(hidden.X) * np.median(depth) / depth)
    return correlations(logged, np.sqrt(dense(result[:, hidden.var_names].X) / depth))


def test_predictions_follow_the_truth_and_know_how_well(pair, result):
    panel, _, hidden = pair
    predicted, live = result[:, N_PANEL:], ~hidden.var["flat"].to_numpy()
    depth = dense(panel.X).sum(1, keepdims=True)
    assert np.median(correlations(predicted.X / depth, hidden.layers["truth"] / depth)[live]) > 0.75
    found, expected = real_r(result, panel, hidden), predicted.var["expected_r"]
    assert abs(expected[live].mean() - found[live].mean()) < 0.05
    assert stats.spearmanr(expected, found)[0] > 0.7


def test_a_gene_that_the_panel_says_nothing_about_is_flat(pair, result):
    flat = result[:, N_PANEL:][:, pair[2].var["flat"]]
    relative = flat.X / dense(pair[0].X).sum(1, keepdims=True)
    assert np.mean(relative.std(0) < 1e-4 * relative.mean(0)) > 0.85
    assert np.mean(flat.var["expected_r"] == 0) > 0.85


def test_measured_genes_are_imputed_and_the_inputs_are_kept(pair, result):
    panel, reference, _ = pair
    before = fingerprint(panel), fingerprint(reference)
    few = si.tl.predict_genes(panel, reference=reference, genes=[*reference.var_names[[250, 3, 120]]], lazy=True)
    assert (fingerprint(panel), fingerprint(reference)) == before
    np.testing.assert_allclose(few.X.compute(), result[:, few.var_names].X, rtol=2e-3)
    assert result.var["measured"].tolist() == [True] * N_PANEL + [False] * 200
    assert_same(result.X[:, :N_PANEL], si.tl.impute(panel, copy=True).layers["imputed"])
    np.testing.assert_array_equal(result.obsm["spatial"], panel.obsm["spatial"])


def test_the_result_is_on_the_panels_scale_and_empty_cells_stay(pair, result):
    panel, reference = pair[0].copy(), pair[1].copy()
    totals = dense(panel.X).sum(1, keepdims=True)
    panel.X, reference.X = np.log1p(100 * shares(panel.X)), np.sqrt(shares(reference.X))
    found = si.tl.predict_genes(panel, reference=reference)
    np.testing.assert_allclose(np.expm1(found.X), 100 * result.X / totals, rtol=5e-3)
    panel.X[7] = 0
    found = si.tl.predict_genes(panel, reference=reference, spatial_key=None, labels_key="cell_type")
    assert not found.X[7].any()
    assert found.obs["predicted_label"].isna().tolist() == (np.arange(1200) == 7).tolist()


def test_labels_are_right_about_as_often_as_they_say(pair, result):
    right = result.obs["predicted_label"].astype(str) == pair[0].obs["cell_type"].astype(str)
    assert right.mean() > 0.95
    assert result.obs["predicted_label_probability"].mean() == pytest.approx(right.mean(), abs=0.03)


def test_a_missing_type_has_the_lowest_match_even_where_domains_vary_more_than_types(pair):
    panel, reference, _ = pair
    found = si.tl.predict_genes(panel, reference=reference[reference.obs["cell_type"] != "type1"], genes=["gene0"])
    assert roc_auc_score(found.obs["cell_type"] != "type1", found.obs["reference_match"]) > 0.9


def test_a_distinct_type_that_the_reference_lacks_is_flagged():
    cells = si.datasets.cells(n_cells=1600, n_genes=200)
    panel, reference = cells[:800, :100].copy(), cells[800:]
    found = si.tl.predict_genes(panel, reference=reference[reference.obs["cell_type"] != "type1"], genes=["gene150"])
    lacking = found.obs["cell_type"] == "type1"
    assert found.obs["reference_lacks"][lacking].mean() > 0.8
    assert found.obs["reference_lacks"][~lacking].mean() < 0.05


@pytest.mark.parametrize("kind", ["shuffled", "other tissue"])
def test_a_useless_reference_gets_a_warning(pair, caplog, kind):
    panel, reference = pair[0], pair[1].copy()
    other = si.datasets.cells(n_cells=1200, n_genes=300, rng=3).X
    reference.X = np.random.default_rng(0).permuted(dense(reference.X), axis=0) if kind == "shuffled" else other
    found = si.tl.predict_genes(panel, reference=reference)
    assert "do not trust" in caplog.text
    assert kind != "shuffled" or (found.var["expected_r"][N_PANEL:] == 0).mean() >= 0.95


def test_genes_match_by_case_version_and_column():
    panel = pd.DataFrame({"gene_ids": ["ENSG01.4", "ENSG02.1", "ENSG03.9"]}, index=["Gad1", "aqp4", "x"])
    by_symbol, by_id = pd.DataFrame(index=["AQP4", "y", "GAD1"]), pd.DataFrame(index=["ENSG03", "ENSG01.2"])
    assert match_genes(panel, by_symbol, None, None, 2).tolist() == [1, -1, 0]
    assert match_genes(panel, by_id, None, None, 2).tolist() == [2, 0]
    ambiguous = pd.DataFrame(index=["gad1", "Gad1", "AQP4", "Aqp4"])
    assert match_genes(panel, ambiguous, None, None, 1).tolist() == [-1, 0, -1, -1]
    with pytest.raises(ValueError, match=r"share 0 genes.*ENSG01.*AQP4"):
        match_genes(panel, by_symbol, "gene_ids", None, 2)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"genes": ["nope"]}, KeyError, "nope"),
        ({"labels_key": "nope"}, KeyError, "reference.obs"),
        ({"reference_batch_key": "nope"}, KeyError, "In the reference"),
        ({"reference_layer": "nope"}, KeyError, "In the reference"),
        ({"var_key": "nope"}, KeyError, "var_key"),
    ],
)
def test_bad_requests(pair, options, error, message):
    with pytest.raises(error, match=message):
        si.tl.predict_genes(pair[0], reference=pair[1], **options)


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_the_command_line_and_the_plot(pair, result, tmp_path, suffix):
    paths = [tmp_path / name for name in ("panel.h5ad", "reference.h5ad", f"out.{suffix}")]
    pair[0].write_h5ad(paths[0])
    pair[1].write_h5ad(paths[1])
    assert main(["predict-genes", *map(str, paths), "--labels-key", "cell_type"]) == 0
    stored = getattr(anndata, f"read_{suffix}")(paths[2])
    np.testing.assert_allclose(stored.X, result.X, rtol=2e-3)
    drawn = si.pl.predictions(stored, show=False)[0, -1].collections[0].get_offsets()
    np.testing.assert_allclose(drawn[:, 1], result.uns["predicted"]["left_out"]["r"], atol=1e-4)


def test_ridge_matches_the_libraries():
    rng = np.random.default_rng(0)
    features, weight = rng.normal(size=(60, 5)).astype(np.float32), rng.uniform(0.5, 2, 60)
    target = (features @ [1, -1, 0.5, 0, 2] + rng.normal(size=60)).astype(np.float32)
    ridge, library = Ridge(features, weight, 0.3), LibraryRidge(0.3 * weight.sum()).fit(features, target, weight)
    np.testing.assert_allclose(ridge.fit(target[:, None])[0][:, 0], library.coef_, atol=1e-4)
    positive = LibraryRidge(0.3 * weight.sum(), positive=True, tol=1e-9).fit(features, target, weight)
    np.testing.assert_allclose(ridge.fit(target[:, None], non_negative=True)[0][:, 0], positive.coef_, atol=1e-3)
    without_first = library.fit(features[1:], target[1:], weight[1:]).predict(features[:1])[0]
    found = ridge.left_out(target[:, None])[0, 0] + np.average(target, weights=weight)
    assert found == pytest.approx(without_first, abs=0.1)


@pytest.mark.parametrize("route", ["reference", "join"])
def test_a_marker_comes_right_across_studies(route):
    whole, reference = real("pbmc_zheng_sorted")[::2], real("pbmc3k")[::2]
    counts = dense(reference.X)
    variable = np.argsort(-np.log1p(2000 * shares(counts)).var(0))[:400]
    panel = whole[:, reference.var_names[variable].intersection(whole.var_names).drop("GNLY")].copy()
    reference = reference[:, variable].copy()
    if route == "reference":
        found = si.tl.predict_genes(panel, reference=reference, genes="GNLY").X
    else:
        panel.X, reference.X = panel.X.astype(np.float32), reference.X.astype(np.float32)
        joined = anndata.concat([panel, reference], join="outer", fill_value=np.nan, label="study", index_unique="-")
        found = si.tl.impute(joined, batch_key="study", genes=["GNLY"]).layers["imputed"][: panel.n_obs]
    killer = (whole.obs["label"] == "CD56+ NK").to_numpy()
    assert 0.6 < found[killer].mean() / dense(whole[killer, "GNLY"].X).mean() < 1.6
    assert found[~killer].mean() < 0.1 * found[killer].mean()
