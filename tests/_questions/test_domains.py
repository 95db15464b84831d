import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from anndata import AnnData
from helpers import fingerprint
from scipy import stats
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import scimpeller as si
from scimpeller._graphs.adjacency import edges_of
from scimpeller._graphs.spatial import spatial_distances
from scimpeller._questions.domains import find_domains
from scimpeller._questions.mixture import Sample


def bands(n_bands, contrast):
    """A noisy embedding of a square in bands, its graph, and the bands."""
    rng, xy = np.random.default_rng(0), np.column_stack(np.divmod(np.arange(1600), 40)).astype(float)
    band = (xy[:, 0] * n_bands // 40).astype(int)
    embedding = (contrast * np.eye(10)[band] + rng.normal(size=(1600, 10))).astype(np.float32)
    return embedding, edges_of(spatial_distances(xy, np.zeros(1600))), band


def test_the_mixture_is_that_of_scikit_learn():
    rng = np.random.default_rng(0)
    label = rng.choice(3, 1500, p=[0.6, 0.3, 0.1])
    points = ((3 * np.eye(4)[label] + rng.normal(size=(1500, 4))) @ rng.normal(size=(4, 4))).astype(np.float32)
    sample = Sample(points)
    fit = sample.converged(sample.merging_fits(12, rng)[2])
    means = [points[label == code].mean(0) for code in range(3)]
    theirs = GaussianMixture(3, covariance_type="tied", means_init=means, tol=1e-6, random_state=0).fit(points)
    single = stats.multivariate_normal(points.mean(0), np.cov(points.T, bias=True)).logpdf(points).mean()
    assert fit.gain == pytest.approx(theirs.score(points) - single, abs=1e-3)
    assert adjusted_rand_score(fit.mixture.memberships(sample.points)[0].argmax(0), theirs.predict(points)) > 0.98


@pytest.mark.parametrize("n_bands", [2, 5])
def test_the_number_is_chosen_and_doubt_lies_at_the_borders(n_bands):
    embedding, graph, band = bands(n_bands, contrast=1.5)
    label, probability = find_domains(embedding, graph, None, n_rings=2, seed=0)
    at_border = graph @ band != graph.sum(1) * band
    assert label.max() + 1 == n_bands
    assert adjusted_rand_score(band, label) > 0.9
    assert probability[at_border].mean() < 0.7 < 0.85 < probability[~at_border].mean()
    assert (np.diff(np.bincount(label)) <= 0).all()


def test_tissue_without_regions_is_one_domain():
    embedding, graph, _ = bands(4, contrast=4)
    assert not find_domains(np.random.default_rng(0).permutation(embedding), graph, None, n_rings=2, seed=0)[0].any()


def test_cells_beyond_the_fitted_sample_get_their_domains(monkeypatch):
    monkeypatch.setattr("scimpeller._questions.domains._FIT_CELLS", 400)
    embedding, graph, band = bands(4, contrast=1.5)
    assert adjusted_rand_score(band, find_domains(embedding, graph, 4, n_rings=2, seed=0)[0]) > 0.9


def test_sections_with_batch_effects_share_their_labels():
    adata = si.datasets.tissue(n_cells=1600, n_genes=150, n_sections=2)
    si.tl.domains(adata, n_domains=4, library_key="section")
    assert adjusted_rand_score(adata.obs["domain"], adata.obs["spatial_domain"]) > 0.8
    assert "imputed" not in adata.layers
    assert list(adata.obsm) == ["spatial"]


def test_a_stored_result_is_reused_and_gives_the_same_domains(tissue, imputed):
    si.tl.domains(tissue, n_domains=4)
    sc.pp.scale(imputed)  # which cannot be imputed again
    si.tl.domains(imputed, n_domains=4, n_jobs=2)
    columns = ["spatial_domain", "spatial_domain_probability"]
    pd.testing.assert_frame_equal(tissue.obs[columns], imputed.obs[columns])
    for other_input in ({"batch_key": "domain"}, {"scale": "counts"}):
        with pytest.raises(ValueError, match="negative"):
            si.tl.domains(imputed, **other_input)


def test_cells_without_counts_or_position_get_no_domain(tissue):
    counts = tissue.X.toarray()
    counts[0] = 0
    tissue.obsm["spatial"][1] = np.nan
    adata = AnnData(counts, obsm=dict(tissue.obsm))
    before = fingerprint(adata)
    found = si.tl.domains(adata, n_domains=4, copy=True).obs
    assert fingerprint(adata) == before
    for column in ("spatial_domain", "spatial_domain_probability"):
        assert np.flatnonzero(found[column].isna()).tolist() == [0, 1]
