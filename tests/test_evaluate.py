import sys

import numpy as np
import pytest
import scanpy as sc
from anndata import AnnData
from helpers import SHARED, dense, fingerprint, real, shares
from scipy import stats
from sklearn.cluster import KMeans
from sklearn.neighbors import kneighbors_graph

import scimpeller as si


def figures(adata, **options):
    return si.tl.evaluate(adata, **options).groupby(["method", "metric"])["value"].mean()


def smoother(adata):
    return kneighbors_graph(adata.obsm["spatial"], 20, include_self=True) @ adata.X


def test_molecules_rank_the_methods_and_expose_invented_signal(tissue):
    before = fingerprint(tissue)
    found = figures(tissue, methods=["raw", "impeller", smoother], label_key="domain", repeats=2)
    assert fingerprint(tissue) == before
    assert found["impeller", "bits"] > found["raw", "bits"] > found["smoother", "bits"]
    assert found["smoother", "false_patterns"] > 0.9
    assert found["smoother", "false_pairs"] > 0.2
    assert found["impeller"][["false_markers", "false_pairs", "false_patterns"]].max() < 0.1


def test_a_method_sees_only_the_split(imputed):
    def spy(adata):
        assert (list(adata.obs), list(adata.obsp), list(adata.obsm)) == ([], [], ["spatial"])
        assert adata[:, :120].X.sum() == pytest.approx(0.8 * imputed.X.sum(), rel=0.01)
        return np.tile(adata.X.sum(0).A + 0.5, (adata.n_obs, 1))

    assert figures(imputed, methods=spy)["spy", "bits"] == pytest.approx(0, abs=1e-4)


def test_entries_against_known_errors(tissue):
    sc.pp.normalize_total(tissue)
    sc.pp.log1p(tissue)
    found = figures(tissue, methods={"off": lambda adata: dense(tissue.X) + 0.5}, protocol="entries")["off"]
    np.testing.assert_allclose(found[["l1", "median_l1", "max_l1", "rmse"]], 0.5, atol=1e-4)


def test_labels(tissue):
    def oracle(adata):
        adata.layers["imputed"] = adata.X
        adata.obsm["X_imputed"] = np.eye(4)[tissue.obs["domain"].cat.codes] + np.random.default_rng(0).normal(
            0, 0.01, (600, 4)
        )

    found = figures(tissue, methods=[oracle, "raw"], protocol="labels", label_key="domain")
    assert len(found["oracle"]) == 10
    np.testing.assert_allclose(found["oracle"][["ari", "ami", "nmi", "v_measure", "fowlkes_mallows"]], 1)
    assert found["raw", "ari"] < 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["magic"]}, "must be one of"),
        ({"methods": lambda adata: adata.X[:5]}, "shape"),
        ({"protocol": "x"}, "protocol"),
    ],
)
def test_bad_requests(tissue, options, message):
    with pytest.raises(ValueError, match=message):
        si.tl.evaluate(tissue, **options)


def test_agreement_with_the_referee(monkeypatch):
    adata = real("paul15")
    monkeypatch.syspath_prepend(SHARED / "referee")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    protocols, methods = (pytest.importorskip(name) for name in ("protocols", "methods"))
    task = protocols.Thin(adata, 0)
    theirs, ours = task.score(methods.raw(task)), figures(adata, methods="raw", label_key="label")["raw"]
    for metric, tolerance in (("bits", 0.002), ("weak_bits", 0.007), ("false_markers", 0.15)):
        assert ours[metric] == pytest.approx(theirs[metric], abs=tolerance)


@pytest.mark.parametrize("method", ["eknn", "esnn", "seknn", "sesnn"])
def test_neighbour_baselines_against_a_naive_version(tissue, method):
    si.tl.impute_neighbors(tissue, method=method, n_neighbors=12)
    edges = kneighbors_graph(tissue.obsm["X_imputed"], 12).toarray() > 0
    if method.startswith("se"):
        edges |= tissue.obsp["spatial_connectivities"].toarray() > 0
    logged = np.log1p(1e4 * shares(tissue.X))
    closed = (edges | np.eye(600, dtype=bool)).astype(float)
    both = closed @ closed.T
    weights = edges * (both / (closed.sum(1) + closed.sum(1)[:, None] - both) if "snn" in method else 1.0)
    mean = weights @ logged / np.maximum(weights @ ((logged > 0) | ("snn" in method)), 1e-12)
    found = np.log1p(1e4 * tissue.layers["imputed"] / tissue.X.sum(1).A)
    assert np.isclose(found, np.where(logged > 0, logged, mean), atol=1e-3).mean() > 0.999


def test_a_part_can_be_split_again_with_the_same_seed(tissue):
    si.pp.split_counts(tissue, dispersion=0)
    si.pp.split_counts(tissue, dispersion=0, layer="train", keys_added=("first", "second"))
    single = (tissue.X == 1).toarray()
    assert tissue.layers["first"].toarray()[single].mean() == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("dispersion", [0, 0.5])
def test_split_counts_keep_false_positives_nominal(dispersion):
    rng = np.random.default_rng(0)
    rates = rng.lognormal(1, 1, 400) * (
        rng.gamma(1 / dispersion, dispersion, (500, 400)) if dispersion else np.ones((500, 1))
    )
    adata = AnnData(rng.poisson(rates))
    si.pp.split_counts(adata)
    assert np.median(adata.var["split_dispersion"]) == pytest.approx(dispersion, abs=0.05)

    def positives(cluster_on, test_on):
        points = sc.pp.pca(np.log1p(400 * shares(cluster_on)), n_comps=2)
        first, tested = KMeans(2, random_state=0).fit_predict(points) == 0, shares(test_on)
        return np.mean(stats.mannwhitneyu(tested[first], tested[~first]).pvalue < 0.05)

    assert positives(adata.layers["train"], adata.layers["test"]) < 0.085 < positives(adata.X, adata.X)
