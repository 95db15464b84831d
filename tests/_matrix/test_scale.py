"""Values as they reach us halfway through an analysis."""

import numpy as np
import pytest
import scanpy as sc
from anndata import AnnData
from helpers import dense, divergence, fingerprint, real, shares, variation

import scimpeller as si
from scimpeller._anndata.values import locate, read_values


def recovered(adata, **where):
    values = read_values(adata, locate(adata, where.get("layer"), where.get("use_raw", False), where.get("scale")))
    return values.counts.rows(np.arange(len(values.cells))).toarray(), values.scale


@pytest.mark.parametrize("total", [None, 1, 137, 1e4, 1e6])
@pytest.mark.parametrize("base", [None, np.e, 2, 10, 5])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_counts_are_recovered_without_a_hint(tissue, total, base, dtype):
    counts = dense(tissue.X)
    values = counts if total is None else shares(counts) * total
    values = values if base is None else np.log1p(values.astype(float)) / np.log(base)
    np.testing.assert_array_equal(recovered(AnnData(values[:, 20:].astype(dtype)))[0], counts[:, 20:])


def test_a_stale_hint_is_overruled(tissue):
    tissue.uns["log1p"] = {"base": 2}
    assert recovered(tissue)[1].describe() == "counts"
    tissue.X = np.log1p(1e4 * shares(tissue.X))
    assert recovered(tissue)[1].describe() == "normalised counts, log1p in base e"


def test_a_cell_without_a_count_of_one(tissue):
    counts = dense(tissue.X)
    counts[0] = np.where(counts[0] == 1, 3, counts[0])
    np.testing.assert_array_equal(recovered(AnnData(np.log1p(1e4 * shares(counts))))[0], counts)


@pytest.mark.parametrize("store", [lambda x: x.round(3), lambda x: x.round(2), lambda x: x.astype(np.float16)])
def test_rounded_values(tissue, store):
    counts = dense(tissue.X)
    found = recovered(AnnData(store(np.log1p(1e4 * shares(counts)))))[0]
    assert np.mean(found == counts) > 0.99


@pytest.mark.parametrize("base", [None, 2])
def test_the_answer_is_that_of_the_counts_on_the_inputs_scale(tissue, imputed, base):
    sc.pp.normalize_total(tissue, target_sum=1e4)
    sc.pp.log1p(tissue, base=base)
    si.tl.impute(tissue)
    expected = np.log1p(1e4 * shares(imputed.layers["imputed"])) / np.log(base or np.e)
    np.testing.assert_allclose(tissue.layers["imputed"], expected, atol=1e-4)


@pytest.mark.parametrize(
    "correct",
    [lambda x, r: x * r.uniform(0.7, 1, x.shape), lambda x, r: x + r.random(x.shape) * (r.random(x.shape) < 0.05)],
)
def test_fractional_counts(tissue, correct):
    tissue.X = correct(dense(tissue.X), np.random.default_rng(0))
    si.tl.impute(tissue)
    assert tissue.uns["imputed"]["input"]["scale"] == "fractional counts"
    np.testing.assert_allclose(tissue.layers["imputed"].sum(1), tissue.X.sum(1), rtol=1e-4)
    assert divergence(tissue.layers["truth"], tissue.layers["imputed"]) < 0.3 * divergence(
        tissue.layers["truth"], tissue.X
    )


@pytest.mark.parametrize("kind", ["poisson", "doubled", "overdispersed", "reads"])
def test_noise_makes_no_gene_follow_another_or_its_neighbours(kind):
    adata, rng = si.datasets.tissue(n_cells=1500, n_genes=300, depth=500, flat_share=1), np.random.default_rng(0)
    counts, truth = dense(adata.X), adata.layers["truth"]
    adata.X = {
        "poisson": counts,
        "doubled": 2 * counts,
        "overdispersed": rng.poisson(truth * rng.gamma(1, 1, truth.shape)),
        "reads": rng.poisson(rng.gamma(counts, 20)),
    }[kind]
    si.tl.impute(adata)
    varying = shares(adata.layers["imputed"])[:, variation(adata.layers["imputed"]) > 0.01]
    if kind in ("poisson", "doubled"):
        assert varying.shape[1] <= 3
        return

    def strongest(values):
        return np.quantile(np.abs(np.corrcoef(values.T)[np.triu_indices(values.shape[1], 1)]), 0.99)

    # Shares are never quite independent: a burst of one big gene lowers all the others.
    assert strongest(varying) < strongest(shares(adata.X)) + 0.05
    assert np.quantile(sc.metrics.morans_i(adata.obsp["spatial_connectivities"], varying.T), 0.99) < 0.06


def test_scaled_data_is_refused_with_a_pointer(tissue):
    tissue.layers["counts"], tissue.raw = tissue.X.copy(), tissue.copy()
    tissue.X = dense(tissue.X) - 1.5
    before = fingerprint(tissue)
    with pytest.raises(ValueError, match=r"negative.*layer='counts' or use_raw=True"):
        si.tl.impute(tissue)
    assert fingerprint(tissue) == before


def test_scaling_without_centring_is_refused(tissue):
    tissue.raw = tissue.copy()
    sc.pp.normalize_total(tissue)
    sc.pp.log1p(tissue)
    sc.pp.scale(tissue, zero_center=False, max_value=10)
    with pytest.raises(ValueError, match=r"scaled.*use_raw=True"):
        si.tl.impute(tissue)


def test_imputed_values_are_not_taken_for_counts(imputed):
    with pytest.raises(ValueError, match="already imputed"):
        si.tl.impute(imputed, layer="imputed", key_added="again")
    with pytest.raises(ValueError, match="already imputed"):
        si.tl.impute(AnnData(imputed.layers["imputed"]))


@pytest.mark.parametrize("n_raw", [100, 300, 500])
def test_joined_scales_are_refused(tissue, n_raw):
    counts = dense(tissue.X)
    with pytest.raises(ValueError, match="different scales"):
        si.tl.impute(AnnData(np.vstack([counts[:n_raw], np.log1p(1e4 * shares(counts[n_raw:]))])))


def test_scanpys_own_processed_object():
    adata = sc.datasets.pbmc68k_reduced()
    with pytest.raises(ValueError, match="use_raw=True"):
        si.tl.impute(adata)
    si.tl.impute(adata, use_raw=True)
    record = adata.uns["imputed"]
    assert record["input"]["scale"] == "normalised counts, log1p in base e"
    assert record["scores"]["bits"] > record["scores"]["raw_bits"] > 0


@pytest.mark.parametrize("name", ["osmfish_cortex", "zeisel", "cellbench_rnamix", "merfish_hypothalamus"])
def test_real_counts_are_recovered(name):
    adata = real(name)[:600].copy()
    sc.pp.filter_genes(adata, min_cells=1)
    counts = dense(adata.X).copy()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    assert (recovered(adata)[0] == counts).all(1).mean() > 0.99


def test_real_tpm_is_recognised():
    adata = real("chung")
    assert recovered(adata)[1].describe() == "values without counts"
    sc.pp.log1p(adata, base=2)
    assert recovered(adata)[1].describe() == "values without counts, log1p in base 2"


def ambient_corrected(counts):
    return np.maximum(counts - 0.05 * np.outer(counts.sum(1), counts.sum(0)) / counts.sum(), 0)


def amplified(counts, mean):
    return counts + np.random.default_rng(0).negative_binomial(np.maximum(counts, 1), 1 / mean) * (counts > 0)


@pytest.fixture(scope="module")
def transcriptome():
    """Counts of which most genes are rare, and the rates behind them."""
    adata = si.datasets.cells(n_cells=500, n_genes=4000, depth=600)
    detected = dense(adata.X).any(0)
    return dense(adata.X)[:, detected].astype(float), adata.layers["truth"][:, detected]


CHANGES = {
    "per 10,000": lambda x: 1e4 * shares(x),
    "per million": lambda x: 1e6 * shares(x),
    "median total": lambda x: np.median(x.sum(1)) * shares(x),
    "doubled": lambda x: 2 * x,
    "log": np.log1p,
    "log2": lambda x: np.log2(1 + x),
    "root": np.sqrt,
    "arcsinh": np.arcsinh,
    "one decimal": lambda x: x.round(1),
    "three decimals": lambda x: x.round(3),
    "float32": lambda x: x.astype(np.float32).astype(float),
    "centred": lambda x: x - x.mean(0),
}


def test_any_chain_of_changes_gives_the_counts_or_a_refusal(transcriptome):
    counts, rng, n_recovered = transcriptome[0][:120, :900], np.random.default_rng(0), 0
    counts = counts[:, counts.any(0)]
    for _ in range(150):
        values, chain = counts, rng.choice(list(CHANGES), rng.integers(1, 5))
        with np.errstate(invalid="ignore"):
            for name in chain:
                values = CHANGES[name](values)
        try:
            found = recovered(AnnData(np.nan_to_num(values, nan=-1)))[0]
        except ValueError:
            continue
        assert np.abs(found - counts).sum() < 0.01 * counts.sum(), chain
        n_recovered += 1
    assert n_recovered > 50


@pytest.mark.parametrize(
    ("forward", "back"),
    [
        (lambda x: np.round(1e4 * shares(x)), shares),
        (lambda x: np.floor(1e6 * shares(x)), shares),
        (lambda x: 2 * x, shares),
        (lambda x: np.sqrt(1e4 * shares(x)), lambda x: shares(x**2)),
        (lambda x: np.log1p(np.log1p(1e4 * shares(x))), lambda x: shares(np.expm1(np.expm1(x)))),
    ],
    ids=["rounded", "cut", "doubled", "roots", "logged twice"],
)
def test_other_scales_give_the_answer_of_the_counts(tissue, imputed, forward, back):
    tissue.X = forward(dense(tissue.X).astype(float))
    si.tl.impute(tissue)
    np.testing.assert_allclose(back(tissue.layers["imputed"]), shares(imputed.layers["imputed"]), rtol=1e-3)


@pytest.mark.parametrize("mean", [3, 10])
@pytest.mark.parametrize("cells", [slice(None), slice(150)], ids=["all cells", "some cells"])
def test_reads_are_turned_into_molecules(transcriptome, mean, cells):
    counts, truth = transcriptome
    reads = counts.copy()
    reads[cells] = amplified(counts, 10 if cells.stop else mean)[cells]
    found, expected = (si.tl.impute(AnnData(x), copy=True) for x in (reads, counts))
    assert found.uns["imputed"]["input"]["scale"] == "reads without UMIs"
    np.testing.assert_allclose(found.layers["imputed"].sum(1), reads.sum(1), rtol=1e-4)
    flat_error = divergence(truth, np.tile(counts.sum(0), (len(counts), 1)))
    gain, best = (flat_error - divergence(truth, adata.layers["imputed"]) for adata in (found, expected))
    assert gain > 0.6 * best
    assert found.uns["imputed"]["scores"]["bits"] < 1.15 * expected.uns["imputed"]["scores"]["bits"] + 0.02


@pytest.mark.parametrize("depth", [30, 3000, 300_000])
def test_deep_markers_are_not_taken_for_reads(depth):
    assert recovered(si.datasets.cells(n_cells=600, n_genes=400, depth=depth))[1].describe() == "counts"


@pytest.mark.parametrize("name", ["starmap_mpfc", "mop_500", "klein_subset", "zeisel", "cellbench_5cl"])
def test_real_bursty_counts_are_not_taken_for_reads(name):
    assert recovered(real(name))[1].describe() == "counts"


@pytest.mark.parametrize("change", ["log", "log2", "root"])
def test_corrected_counts_are_found_behind_a_transform(tissue, change):
    corrected = ambient_corrected(dense(tissue.X))
    np.testing.assert_allclose(recovered(AnnData(CHANGES[change](corrected)))[0], corrected, rtol=1e-4)


def test_a_panel_of_mostly_markers_is_not_taken_for_reads():
    rng = np.random.default_rng(0)
    rates = np.ones((2000, 80))
    rates[:, :48] = 6 * (np.arange(48) // 12 == rng.integers(4, size=(2000, 1)))
    adata = AnnData(rng.poisson(rates).astype(np.float32))
    assert read_values(adata, locate(adata, None, False)).scale.describe() == "counts"


def test_scanpys_note_of_a_log_is_about_x_alone():
    values = np.random.default_rng(0).gamma(2, 1, (200, 50)) * (np.arange(200)[:, None] % 7 > np.arange(50) % 7)
    adata = AnnData(values, layers={"other": values}, uns={"log1p": {"base": None}})
    assert recovered(adata)[1].describe() == "values without counts, log1p in base e"
    with pytest.raises(ValueError, match="scale='counts'"):
        recovered(adata, layer="other")
    assert recovered(adata, layer="other", scale="counts")[1].describe() == "fractional counts"


def test_a_stated_scale_settles_coarse_logs(tissue):
    counts = dense(tissue.X)
    tissue.X = np.log1p(1e4 * shares(counts)).round(1)
    with pytest.raises(ValueError, match="round"):
        si.tl.impute(tissue)
    assert np.abs(recovered(tissue, scale="log1p")[0] - counts).sum() < 0.05 * counts.sum()
    with pytest.raises(ValueError, match="scale must be"):
        si.tl.impute(tissue, scale="ln")


def test_logs_rounded_to_whole_numbers_are_refused(transcriptome):
    with pytest.raises(ValueError, match="as logs are"):
        recovered(AnnData(np.log1p(1e4 * shares(transcriptome[0])).round()))


@pytest.mark.parametrize("behind", [np.asarray, ambient_corrected], ids=["counts", "corrected"])
@pytest.mark.parametrize("top", [5, 100])
def test_one_cell_of_counts_among_logs_is_refused(tissue, behind, top):
    values = np.log1p(1e4 * shares(behind(dense(tissue.X))))
    values[1] = dense(tissue.X)[1].clip(max=3)
    values[1, 50] = top
    with pytest.raises(ValueError, match="different scales"):
        recovered(AnnData(values))


def test_one_cell_of_logs_among_counts_is_refused(tissue):
    values = dense(tissue.X)
    values[1] = np.log1p(1e4 * shares(values))[1]
    with pytest.raises(ValueError, match="different scales"):
        recovered(AnnData(values))
