"""The stated depth against that of really deeper draws from the truth."""

import numpy as np
import pytest
from helpers import dense, shares

import scimpeller as si


def expected_bits(truth, estimate):
    return np.average(np.log2(np.maximum(estimate, 1e-12)), weights=truth)


def bits_of_counts(truth, counts):
    average = counts.sum(0) / counts.sum()
    return max(
        expected_bits(truth, part * shares(counts) + (1 - part) * average) for part in np.linspace(0.05, 0.99, 12)
    )


@pytest.mark.parametrize("depth", [30, 300])
def test_counts_at_the_stated_depth_score_as_the_layer_does(depth):
    adata = si.datasets.tissue(n_cells=1000, n_genes=120, depth=depth, spillover=0)
    si.tl.impute(adata)
    truth, rng = adata.layers["truth"], np.random.default_rng(0)
    stated = adata.uns["imputed"]["scores"]["times_deeper"]
    # The figure comes from a few thousand held-out molecules, so it is held only to a factor of 1.5.
    shallower, deeper = (bits_of_counts(truth, rng.poisson(truth * stated * factor)) for factor in (1 / 1.5, 1.5))
    assert shallower < expected_bits(truth, shares(adata.layers["imputed"])) < deeper


def test_noise_gets_no_figure_and_no_supported_gene(tissue, caplog):
    tissue.X = np.random.default_rng(0).poisson(dense(tissue.X).mean(0), tissue.shape)
    with caplog.at_level("INFO", "scimpeller"):
        si.tl.impute(tissue, max_steps=50)
    assert "times_deeper" not in tissue.uns["imputed"]["scores"]
    assert not tissue.var["imputed_supported"].any()
    assert "keep to the raw counts" in caplog.text


def test_values_without_molecules_get_no_figure(tissue, caplog):
    tissue.X = 1e6 * shares(dense(tissue.X) / np.random.default_rng(0).uniform(0.5, 3, 120))
    with caplog.at_level("INFO", "scimpeller"):
        si.tl.impute(tissue, max_steps=50)
    assert "times_deeper" not in tissue.uns["imputed"]["scores"]
    assert tissue.var["imputed_molecules"].isna().all()
    assert "hold no molecules" in caplog.text
