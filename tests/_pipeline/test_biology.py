"""Signal is neither invented nor erased."""

from functools import cache

import numpy as np
from helpers import dense, real, shares, variation
from scipy import stats
from sklearn.neighbors import NearestNeighbors

import scimpeller as si


@cache
def tissue():
    return si.tl.impute(
        si.datasets.tissue(n_cells=3600, n_genes=400, depth=400, spillover=0), uncertainty=True, copy=True
    )


def test_a_rare_type_keeps_its_markers_and_no_other_cell_gains_them():
    adata = tissue()
    rare, markers = (adata.obs["cell_type"] == "rare").to_numpy(), (adata.var["marks"] == "rare").to_numpy()
    found, truth = (shares(adata.layers[name])[:, markers] for name in ("imputed", "truth"))
    assert found[rare].mean() > 0.8 * truth[rare].mean()
    assert found[~rare].mean() < 0.005 * truth[rare].mean()


def test_genes_without_signal_stay_flat():
    assert np.mean(variation(tissue().layers["imputed"])[tissue().var["flat"]] > 0.05) <= 0.06


def test_intervals_cover_the_truth():
    adata = tissue()[:, tissue().var["imputed_signal"] & tissue().var["marks"].isna()]
    mean, sd = adata.layers["imputed"], adata.layers["imputed_sd"]
    truth = (shares(tissue().layers["truth"]) * tissue().X.sum(1).A)[:, tissue().var_names.isin(adata.var_names)]
    place = stats.gamma.cdf(truth, (mean / sd) ** 2, scale=sd**2 / mean)
    assert 0.82 < np.mean((place > 0.05) & (place < 0.95)) < 0.97


def test_two_seeds_agree():
    other = si.tl.impute(tissue(), rng=1, copy=True)
    genes = np.flatnonzero(other.var["imputed_signal"] & tissue().var["imputed_signal"])
    first, second = (shares(adata.layers["imputed"]) for adata in (other, tissue()))
    assert 0.95 < np.median([np.corrcoef(first[:, gene], second[:, gene])[0, 1] for gene in genes]) < 1


def test_a_gene_that_the_model_gets_wrong_falls_back():
    adata = si.datasets.cells(n_cells=800, n_genes=100, depth=2000)
    model = si.tl.fit(adata)
    changed = dense(adata.X)
    changed[:, 99] = np.random.default_rng(0).poisson(40, 800) * (np.arange(800) % 10 == 0)
    adata.X = changed
    si.tl.impute(adata, model=model)
    assert "gene99" in adata.uns["imputed"]["fall_back"]["genes"]
    assert np.corrcoef(adata.layers["imputed"][:, 99], changed[:, 99])[0, 1] > 0.95


def test_the_embedding_mixes_batches_and_the_layer_keeps_them():
    adata = si.datasets.cells(n_cells=1500, n_genes=200, n_batches=2, batch_effect=0.5)
    si.tl.impute(adata, batch_key="batch")
    neighbors = NearestNeighbors(n_neighbors=20).fit(adata.obsm["X_imputed"]).kneighbors()[1]
    batch, types = (adata.obs[key].cat.codes.to_numpy() for key in ("batch", "cell_type"))
    assert np.mean(batch[neighbors] != batch[:, None]) > 0.35
    assert np.mean(types[neighbors] == types[:, None]) > 0.95
    np.testing.assert_allclose(
        adata.layers["imputed"][batch == 1].sum(0), adata.X[batch == 1].sum(0).A1, rtol=0.1, atol=5
    )


INTERFERON_GENES = ["ISG15", "IFIT1", "IFIT3", "MX1", "CXCL10"]


def agreement(observed, imputed):
    """Whether each gene's two means are within 20% or three standard errors, and their gap."""
    # With no molecule seen, the standard error is that of one.
    error = np.maximum(observed.std(0, ddof=1), 1 / np.sqrt(len(observed))) / np.sqrt(len(observed))
    gap = np.abs(imputed.mean(0) - observed.mean(0))
    return gap <= np.maximum(0.2 * observed.mean(0), 3 * error), gap


def test_the_interferon_response_survives_in_each_cell_type():
    adata = real("kang_ifnb")
    few = si.tl.impute(adata, batch_key="section", genes=INTERFERON_GENES)
    for group, rows in few.obs.groupby(["label", "section"], observed=True).indices.items():
        assert len(rows) < 50 or agreement(dense(few.X)[rows], few.layers["imputed"][rows])[0].all(), group


def test_little_of_the_response_leaks_into_resting_cells_of_an_unnamed_condition():
    """A limit that docs/trust.md states: untold, the model sees a gradient from resting to stimulated, not a switch."""
    few = si.tl.impute(real("kang_ifnb"), genes=INTERFERON_GENES)
    stimulated = (few.obs["section"] == "STIM").to_numpy()
    observed, imputed = dense(few.X), few.layers["imputed"]
    np.testing.assert_allclose(imputed[stimulated].mean(0), observed[stimulated].mean(0), rtol=0.03)
    assert ((imputed - observed)[~stimulated].mean(0) < 0.03 * observed[stimulated].mean(0)).all()
    for rows in few.obs.groupby(["label", "section"], observed=True).indices.values():
        close, gap = agreement(observed[rows], imputed[rows])
        assert len(rows) < 50 or (close | (gap < 0.2)).all()


def test_a_type_in_one_condition_only_keeps_its_profile():
    adata = si.datasets.cells(n_cells=2000, n_genes=200, n_batches=2)
    adata = adata[(adata.obs["cell_type"] != "type1") | (adata.obs["batch"] == "s1")].copy()
    si.tl.impute(adata, batch_key="batch")
    own, markers = (adata.obs["cell_type"] == "type1").to_numpy(), (adata.var["marks"] == "type1").to_numpy()
    found = adata.layers["imputed"]
    np.testing.assert_allclose(found[own][:, markers].mean(0), dense(adata.X)[own][:, markers].mean(0), rtol=0.05)
    assert found[~own][:, markers].mean() < 0.01 * found[own][:, markers].mean()


def test_genes_shuffled_among_cells_of_like_depth_do_not_follow_each_other():
    adata, rng = real("paul15"), np.random.default_rng(0)
    counts = dense(adata.X)
    for cells in np.array_split(np.argsort(counts.sum(1)), 50):
        counts[cells] = rng.permuted(counts[cells], axis=0)
    adata.X = counts
    si.tl.impute(adata)
    varying = shares(adata.layers["imputed"])[:, variation(adata.layers["imputed"]) > 1e-3]
    assert np.mean(np.abs(np.corrcoef(varying.T)) > 0.1) < 0.02
