import numpy as np
import pytest
from anndata import AnnData
from helpers import shares, variation

import scimpeller as si


@pytest.fixture(scope="module")
def path():
    """Cells along one path. Each also varies by itself, and the last 30 genes are flat."""
    rng = np.random.default_rng(0)
    time = rng.random((1500, 1))
    shared = shares(np.exp(np.sin(3 * time + rng.uniform(0, 6.3, 150))))
    own = shares(shared * rng.gamma(4, 1 / 4, shared.shape))
    adata = AnnData(rng.poisson(800 * np.column_stack([own, np.full((1500, 30), 0.005)])).astype(np.float32))
    return adata, shared, si.tl.impute(adata, smooth=True, copy=True)


def test_smooth_gives_what_cells_of_one_state_share(path):
    adata, shared, smooth = path
    errors = [
        np.abs(shares(x.layers["imputed"][:, :150]) - shared).mean() for x in (smooth, si.tl.impute(adata, copy=True))
    ]
    assert errors[0] < 0.3 * errors[1]


def test_smooth_keeps_totals_and_flat_genes(path):
    adata, _, smooth = path
    np.testing.assert_allclose(smooth.layers["imputed"].sum(1), adata.X.sum(1), rtol=1e-4)
    assert np.quantile(variation(smooth.layers["imputed"])[150:], 0.8) < 0.01


def test_smooth_is_refused_under_the_papers_objective(tissue):
    with pytest.raises(ValueError, match="smooth"):
        si.tl.impute(tissue, smooth=True, objective="published")


def test_flat_genes_stay_flat_beside_strong_bursty_ones(path):
    result = si.tl.impute(path[0], copy=True)
    assert result.var["imputed_signal"].iloc[150:].sum() <= 3
