"""Spatial genes, co-expression and domains, against known truth and their peers.

The studies of spatial genes need squidpy, and `banksy` needs pybanksy. Times are CPU seconds, so run it on one thread.
"""

import anndata
import numpy as np
import pandas as pd
import scanpy as sc
from common import command, dense, imputed, load, shares, show, silence, timed
from scipy import ndimage, sparse, stats
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

import scimpeller as si

TISSUES = ("dlpfc_151673", "merfish_hypothalamus", "xenium_breast", "slideseq_ovary")
LAYERED = ("dlpfc_151673", "dlpfc_151674", "dlpfc_151510", "starmap_mpfc")


def with_genes(adata, counts):
    """The tissue with more genes, after its own."""
    joined = sparse.hstack([adata.X, sparse.csr_matrix(counts)], format="csr", dtype=np.float32)
    return anndata.AnnData(joined, obs=adata.obs, obsm={"spatial": adata.obsm["spatial"]})


def relative_depth(adata):
    depth = np.asarray(adata.X.sum(1), dtype=float)
    return depth / depth.mean()


def ours(adata):
    return si.tl.spatial_genes(adata).loc[adata.var_names]


def morans(adata):
    """squidpy's Moran's I on log-normalised counts, as its tutorials run it."""
    import squidpy as sq

    adata = anndata.AnnData(adata.X.astype(np.float32), var=adata.var[[]], obsm={"spatial": adata.obsm["spatial"]})
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    with silence():
        sq.gr.spatial_neighbors(adata, coord_type="generic")
        table = sq.gr.spatial_autocorr(adata, mode="moran", copy=True).loc[adata.var_names]
    p = table["pval_norm"].fillna(1)
    return pd.DataFrame({"p": p, "q": stats.false_discovery_control(p), "evidence": table["I"].fillna(-1)})


SPATIAL_TESTS = {"scimpeller": ours, "Moran's I": morans}


def uniformity(p):
    return {
        "p < 0.05": np.mean(p < 0.05),
        "p < 0.001": np.mean(p < 0.001),
        "KS distance": stats.kstest(p, "uniform").statistic,
    }


def spatial_null(seeds):
    rows = []
    for name in TISSUES:
        for seed in seeds:
            rng, adata = np.random.default_rng(seed), load(name)
            adata.obsm["spatial"] = rng.permutation(adata.obsm["spatial"])
            enough = np.asarray((adata.X > 0).sum(0)).ravel() >= 50
            for method, test in SPATIAL_TESTS.items():
                table = test(adata)
                rows.append({"data": name, "method": method, "genes called": float((table["q"] <= 0.05).sum())})
                rows[-1] |= uniformity(table["p"][enough])
    show("Positions shuffled; p-values of the genes seen in 50 cells", rows, by=["data", "method"], digits=2)

    rows = []
    for name in TISSUES:
        adata = load(name)
        depth, size = relative_depth(adata), (adata.n_obs, min(adata.n_vars // 2, 1000))
        for seed in seeds:
            rng = np.random.default_rng(seed)
            level = rng.choice(np.asarray(adata.X.mean(0)).ravel(), size[1]).clip(60 / adata.n_obs)
            rates = {
                "Poisson": depth * level,
                "overdispersed": depth * level * rng.gamma(0.5, 2, size),
                "following depth": depth ** rng.uniform(0.5, 1.5, size[1]) * level,
            }
            for kind, rate in rates.items():
                joined = with_genes(adata, rng.poisson(rate))
                for method, test in SPATIAL_TESTS.items():
                    table = test(joined)
                    called = (table["q"] <= 0.05).to_numpy()
                    rows.append({"data": name, "decoys": kind, "method": method})
                    rows[-1]["decoys among calls"] = called[adata.n_vars :].sum() / called.sum()
                    rows[-1] |= uniformity(table["p"][adata.n_vars :])
    show("Decoys on real tissue, at its real depth", rows, by=["data", "decoys", "method"], digits=2)


def fields(xy, width, number, rng):
    """Cells x `number` smooth random patterns of unit variance: noise blurred over `width` cell spacings."""
    place = (xy - xy.min(0)) / np.sqrt(np.ptp(xy, axis=0).prod() / len(xy)) * 2
    noise = rng.normal(size=(*(place.max(0).astype(int) + 1), number))
    values = ndimage.gaussian_filter(noise, (2 * width, 2 * width, 0), mode="wrap")[*place.astype(int).T]
    return (values - values.mean(0)) / values.std(0)


def found_at(evidence, is_spatial, rate=0.05):
    """The most spatial genes in any top of the ranking whose true false discovery rate is at most `rate`."""
    hits = np.cumsum(is_spatial[np.argsort(-evidence)])
    return float(hits[hits >= (1 - rate) * np.arange(1, len(hits) + 1)].max(initial=0))


def spatial_power(seeds):
    rows, tissue = [], load("dlpfc_151673")
    xy, is_spatial = tissue.obsm["spatial"], np.arange(2000) < 400
    for width in (0.5, 1, 2, 4, 8):
        for seed in seeds:
            rng, row = np.random.default_rng(seed), {"width of the pattern, in spots": str(width)}
            log_rate = rng.normal(0, 0.4, (len(xy), 2000)) + rng.normal(-1, 1, 2000)
            log_rate[:, is_spatial] += fields(xy, width, 400, rng) * rng.uniform(0.05, 0.35, 400)
            counts = rng.poisson(relative_depth(tissue) * np.exp(log_rate))
            adata = anndata.AnnData(sparse.csr_matrix(counts), obsm={"spatial": xy})
            for method, test in SPATIAL_TESTS.items():
                row[method] = found_at(test(adata)["evidence"].to_numpy(), is_spatial)
            rows.append(row)
    show("Of 400 weak spatial genes among 2,000, those found at a true FDR of 5%", rows, by=next(iter(row)), digits=3)


def spatial_effect(seeds):
    rows, tissue = [], load("dlpfc_151673")
    xy, share = tissue.obsm["spatial"], np.tile([0.25, 0.5, 0.75, 1], 50)
    for level in (0.2, 2):
        for seed in seeds:
            rng = np.random.default_rng(seed)
            pattern = np.exp(0.6 * np.sqrt(share) * fields(xy, 4, 200, rng))
            rate = pattern * rng.lognormal(0, 0.6 * np.sqrt(1 - share), pattern.shape)
            truth = (pattern / pattern.mean(0)).var(0) / (rate / rate.mean(0)).var(0)
            counts = rng.poisson(level * relative_depth(tissue) * rate)
            found = ours(with_genes(tissue, counts))["effect"].to_numpy()[-200:]
            for value in np.unique(share):
                genes = share == value
                rows.append({"counts a spot": str(level), "simulated": str(value), "true": truth[genes].mean()})
                rows[-1] |= {"effect": found[genes].mean(), "mean error": np.abs(found - truth)[genes].mean()}
    show("The spatial share of the variance", rows, by=["counts a spot", "simulated"], digits=2)


def spatial_halves(seeds):
    rows = []
    for name in ("dlpfc_151673", "dlpfc_151674", "visium_liver_cancer", "st_her2_h1", "slideseq_ovary", "xenium_brain"):
        adata = load(name)
        for seed in seeds:
            si.pp.split_counts(adata, dispersion=0, rng=seed)
            halves = [anndata.AnnData(adata.layers[key], obsm=dict(adata.obsm)) for key in ("train", "test")]
            row, seconds = {"data": name}, {}
            for method, test in SPATIAL_TESTS.items():
                first, second = (set(test(half)["evidence"].nlargest(100).index) for half in halves)
                row[method], seconds[method] = float(len(first & second)), timed(test, adata)[1]
            rows.append(row | {"seconds": seconds["scimpeller"], "seconds, Moran's I": seconds["Moran's I"]})
    show("Of the top 100 in half of the molecules, those in the other half's; and CPU time", rows, by="data", digits=3)


def spatial_within(seeds):
    rows, tissue = [], load("merfish_hypothalamus")
    types, is_spatial = tissue.obs["label"].cat.codes.to_numpy(), np.arange(120) < 20
    for seed in seeds:
        rng = np.random.default_rng(seed)
        log_rate = rng.normal(-2, 1, (types.max() + 1, 120))[types] + rng.normal(0, 0.4, (tissue.n_obs, 120))
        log_rate[:, is_spatial] += 0.4 * fields(tissue.obsm["spatial"], 4, 20, rng)
        adata = with_genes(tissue, rng.poisson(relative_depth(tissue) * np.exp(log_rate)))
        for within in (None, "label"):
            called = si.tl.spatial_genes(adata, within=within)["q"][adata.var_names[-120:]].to_numpy() <= 0.05
            rows.append({"within": str(within), "of 100 that only follow type": float(called[~is_spatial].sum())})
            rows[-1]["of 20 that also vary within types"] = float(called[is_spatial].sum())
    show("Genes called among those planted in merfish_hypothalamus", rows, by="within", digits=3)


def eight_modules(seed):
    """Counts and true shares, with eight groups of genes that vary together."""
    rng, module = np.random.default_rng(seed), np.arange(600) % 12  # modules 8 to 11 are independent genes
    causes = rng.normal(size=(3000, 12))[:, module] * (module < 8) * rng.choice([-0.6, 0.6], 600)
    truth = shares(rng.lognormal(0, 1, 600) * np.exp(causes + rng.normal(0, 0.25, causes.shape)))
    return rng.poisson(truth * 800 * rng.lognormal(0, 0.4, (3000, 1))), truth


def graded_factors(seed):
    """No modules: each gene has its own loadings on ten factors, and its own variance."""
    rng = np.random.default_rng(seed)
    causes = rng.normal(size=(3000, 10)) @ rng.laplace(0, 0.1, (10, 600))
    truth = shares(rng.lognormal(0, 1, 600) * np.exp(causes + rng.normal(0, rng.uniform(0.1, 0.6, 600), causes.shape)))
    return rng.poisson(truth * 800 * rng.lognormal(0, 0.4, (3000, 1))), truth


def cell_types(seed):
    adata = si.datasets.cells(flat_share=0, rng=seed)
    return dense(adata.X), shares(adata.layers["truth"])


def correlate(counts, genes=None):
    """The table of pairs, and the square arrays."""
    adata = anndata.AnnData(counts)
    table = si.tl.coexpression(adata, genes=None if genes is None else adata.var_names[genes])
    return table, adata.uns["coexpression"]


def coexpression_error(seeds):
    rows = []
    for simulation in (eight_modules, graded_factors, cell_types):
        for seed in seeds:
            counts, truth = simulation(seed)
            for n_genes in (counts.shape[1], 100, 15):
                found, pairs = correlate(counts, slice(n_genes))[1], np.triu_indices(n_genes, 1)
                expected, raw = (np.corrcoef(values[:, :n_genes].T)[pairs] for values in (truth, shares(counts)))
                error = np.abs(found["correlation"][pairs] - expected)
                rows.append({"simulation": simulation.__name__.replace("_", " "), "genes": str(n_genes)})
                rows[-1] |= {"mean error": error.mean(), "raw": np.abs(raw - expected).mean()}
                rows[-1]["within 2 se"] = np.mean(error <= 2 * found["se"][pairs])
    show("Gene-gene correlations against the truth", rows, by=["simulation", "genes"], digits=3)

    rows, tissue = [], load("dlpfc_151673")
    strongest = np.argsort(-np.asarray(tissue.X.sum(0)).ravel())[:500]
    for level in (0.3, 1, 3):
        for seed in seeds:
            rng = np.random.default_rng(seed)
            rate = np.exp(0.6 * rng.multivariate_normal([0, 0], [[1, 0.29], [0.29, 1]], (tissue.n_obs, 10)))
            rate = rate.reshape(tissue.n_obs, 20)
            counts = with_genes(tissue, rng.poisson(level * relative_depth(tissue) * rate)).X
            planted = tissue.n_vars + np.arange(20)
            row = {"counts a spot": str(level), "true": np.diag(np.corrcoef(rate.T), 1)[::2].mean()}
            row["raw"] = np.diag(np.corrcoef(shares(counts)[:, planted].T), 1)[::2].mean()
            row["asked alone"] = np.mean(
                [correlate(counts, pair)[0]["correlation"][0] for pair in planted.reshape(-1, 2)]
            )
            among = correlate(counts, np.r_[planted, strongest])[1]["correlation"]
            rows.append(row | {"among 500 genes": np.diag(among, 1)[:20:2].mean()})
    show("Ten lone pairs of genes planted in dlpfc_151673", rows, by="counts a spot", digits=2)


def coexpression_null(seeds):
    rows = []
    for spread in (0, 0.5, 1, 1.5):
        for kind, sd in (("Poisson", 0), ("overdispersed", 0.5)):
            for seed in seeds:
                rng = np.random.default_rng(seed)
                rate = rng.lognormal(-1.5, 1, 2000) * rng.lognormal(0, sd, (3000, 2000))
                table = correlate(rng.poisson(rate * rng.lognormal(0, spread, (3000, 1))), slice(500))[0]
                rows.append({"SD of log depth": str(spread), "genes": kind, **uniformity(table["p"])})
                rows[-1]["pairs called"] = float((table["q"] <= 0.05).sum())
    show("124,750 pairs of independent genes", rows, by=["SD of log depth", "genes"], digits=2)


def coexpression_time(seeds):
    adata = si.datasets.cells(n_cells=100_000, n_genes=2000, keep_truth=False)
    rows = [{"genes": "2,000", "seconds": timed(si.tl.coexpression, adata)[1]} for _ in seeds]
    show("CPU time for 100,000 cells", rows, by="genes", digits=3)


def ari(adata, domain):
    labelled = adata.obs["label"].notna().to_numpy()
    return adjusted_rand_score(adata.obs["label"][labelled], np.asarray(domain)[labelled])


def with_mean_of_dlpfc(rows):
    return rows + [row | {"data": "DLPFC, mean"} for row in rows if row["data"].startswith("dlpfc")]


def domains(seeds):
    """Times include the imputation. A first run, which loads and compiles code, is not timed."""
    si.tl.domains(si.datasets.tissue())
    rows = []
    for name in (*LAYERED, "st_her2_h1"):
        for seed in seeds:
            adata, imputing = timed(imputed, load(name), rng=seed)
            dividing = timed(si.tl.domains, adata, n_domains=adata.obs["label"].nunique(), rng=seed)[1]
            row = {"data": name, "ARI, number given": ari(adata, adata.obs["spatial_domain"])}
            si.tl.domains(adata, rng=seed)
            row["ARI, number chosen"] = ari(adata, adata.obs["spatial_domain"])
            row["chosen"] = float(adata.obs["spatial_domain"].nunique())
            rows.append(row | {"seconds": imputing + dividing, "without imputing": dividing})
    show("Domains against the published labels", with_mean_of_dlpfc(rows), by="data", spread=True, digits=3)


def banksy_components(adata, weight):
    """BANKSY's defaults on 2,000 variable genes. As in its tutorials, each section is scaled alone."""
    from banksy.embed_banksy import generate_banksy_matrix
    from banksy.initialize_banksy import initialize_banksy

    adata = adata.copy()
    adata.X = adata.X.astype(np.float32)
    sc.experimental.pp.highly_variable_genes(adata, n_top_genes=min(2000, adata.n_vars))
    sc.pp.normalize_total(adata)
    adata = adata[:, adata.var["highly_variable"]]
    matrix = np.empty((adata.n_obs, 3 * adata.n_vars), dtype=np.float32)
    for cells in sections(adata):
        part, no_plots = adata[cells].copy(), {"plt_edge_hist": False, "plt_nbr_weights": False, "plt_theta": False}
        graphs = initialize_banksy(part, ("x", "y", "spatial"), **no_plots)
        matrix[cells] = generate_banksy_matrix(part, graphs, [weight], max_m=1, verbose=False)[1].X
    return PCA(20, random_state=0).fit_transform(np.nan_to_num(matrix))


def sections(adata):
    return list(adata.obs.groupby("section").indices.values()) if "section" in adata.obs else [np.arange(adata.n_obs)]


def banksy_domains(adata, wanted, weight, seed):
    """Leiden clusters at a resolution that gives the true number, refined once; and the seconds of the search."""
    from banksy.main import LeidenPartition
    from banksy_utils.refine_clusters import refine_once

    partitioner = LeidenPartition(banksy_components(adata, weight), num_nn=50)
    low, high, seconds = 0, 1.2, []
    for _ in range(8):
        (found, _), spent = timed(partitioner.partition, (low + high) / 2, n_iterations=-1, seed=seed)
        seconds.append(spent)
        if found.num_labels == wanted:
            break
        low, high = (low, (low + high) / 2) if found.num_labels > wanted else ((low + high) / 2, high)
    domain = np.array(found.dense)
    for cells in sections(adata):
        domain[cells] = refine_once(adata[cells], list(domain[cells]), None, ("x", "y", "spatial"))[0]
    return domain, sum(seconds[:-1])


def banksy(seeds):
    """A first run of each method, which loads and compiles code, is not timed."""
    small = si.datasets.tissue(n_cells=500, n_genes=100)
    si.tl.domains(small)
    with silence():
        banksy_domains(small, 4, 0.8, 0)
    rows = []
    for name in LAYERED:
        for seed in seeds:
            adata = load(name)
            options = {
                "n_domains": adata.obs["label"].nunique(),
                "library_key": "section" if "section" in adata.obs else None,
            }
            seconds = timed(si.tl.domains, adata, rng=seed, **options)[1]
            rows.append({"data": name, "method": "scimpeller", "ARI": ari(adata, adata.obs["spatial_domain"])})
            rows[-1]["seconds"] = seconds
            for weight in (0.2, 0.8):
                with silence():
                    (domain, searching), seconds = timed(banksy_domains, adata, options["n_domains"], weight, seed)
                rows.append({"data": name, "method": f"BANKSY, lambda {weight}", "ARI": ari(adata, domain)})
                rows[-1] |= {"seconds": seconds, "of those, finding the resolution": searching}
    rows += [row | {"data": "mean"} for row in rows]
    show("Domains from the counts, with the number given", rows, by=["data", "method"], digits=3)


def conditions(seeds):
    rows = []
    for seed in seeds:
        rng, cells = np.random.default_rng(seed), si.datasets.cells(rng=seed)
        treated = rng.random(cells.n_obs) < 0.5
        induced = rng.poisson(relative_depth(cells) * treated[:, None])
        adata = anndata.AnnData(np.column_stack([dense(cells.X), induced]), obs={"treated": treated})
        for batch_key in (None, "treated"):
            gene = imputed(adata, batch_key=batch_key, rng=seed).layers["imputed"][:, -1]
            rows.append({"batch_key": str(batch_key), "share in the silent sample": gene[~treated].sum() / gene.sum()})
    show("One gene, induced to one count a cell in one of two samples", rows, by="batch_key", digits=2)


STUDIES = [
    *(spatial_null, spatial_power, spatial_effect, spatial_halves, spatial_within),
    *(coexpression_error, coexpression_null, coexpression_time),
    *(domains, banksy, conditions),
]

if __name__ == "__main__":
    command(__doc__, STUDIES, repeats=3)
