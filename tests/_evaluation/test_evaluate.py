import sys

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import SHARED, dense, fingerprint, real, shares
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
    monkeypatch.setattr(protocols.Thin, "_ari", lambda *_: 0)  # slow, and not compared
    tasks = [protocols.Thin(adata, seed) for seed in range(4)]  # one split's weak_bits varies by about 0.003
    theirs = pd.DataFrame([task.score(methods.raw(task)) for task in tasks]).mean()
    ours = figures(adata, methods="raw", label_key="label", repeats=4)["raw"]
    for metric, tolerance in (("bits", 0.002), ("weak_bits", 0.004), ("false_markers", 0.15)):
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
