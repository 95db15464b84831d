"""Imputation against its peers: on held-out molecules, on simulations, and by its clusters and embeddings."""

from functools import partial

import anndata
import numpy as np
import peers
import scanpy as sc
from common import chosen, command, imputed, load, logged, report, section_key, shares, timed
from scipy.special import rel_entr
from sklearn.metrics import adjusted_rand_score

import scimpeller as si

TISSUE = ["dlpfc_151673", "st_her2_h1", "slideseq_ovary", "xenium_brain", "merfish_hypothalamus", "starmap_mpfc"]
DISSOCIATED = ["pbmc_zheng_sorted", "paul15", "zeisel", "cellbench_rnamix"]
SIMULATIONS = {
    "tissue_30": partial(si.datasets.tissue, n_cells=4000, depth=30, spillover=0),
    "tissue_300": partial(si.datasets.tissue, n_cells=4000, depth=300, spillover=0),
    "cells_100": partial(si.datasets.cells, n_cells=4000, depth=100),
    "cells_1000": partial(si.datasets.cells, n_cells=4000, depth=1000),
}


def ours(adata, **options):
    return imputed(adata, **options).layers["imputed"]


METHODS = {
    "scimpeller": ours,
    "raw counts": peers.raw,
    "MAGIC": peers.magic,
    "ALRA": peers.alra,
    "neighbour average": peers.neighbour_average,
    "scVI": peers.scvi,
}


def evaluated(adata, methods, seed, **options):
    """Each method's figures from `tl.evaluate`, as a row."""
    options |= {"label_key": "label" if "label" in adata.obs else None, "library_key": section_key(adata)}
    table = si.tl.evaluate(adata, methods=methods, rng=seed, n_jobs=1, **options)
    return [{"method": name, **dict(zip(t["metric"], t["value"]))} for name, t in table.groupby("method", sort=False)]


def molecules(seeds):
    rows, methods = [], {name: METHODS[name] for name in chosen(METHODS, peers.SLOW)}
    for name in chosen(TISSUE + DISSOCIATED):
        for seed in seeds:
            for row in evaluated(load(name), methods, seed):
                rows.append(
                    {"data": name} | {key: row[key] for key in ("method", "bits", "weak_bits", "false_markers")}
                )
    report("molecules", rows, ["data", "method"])


def error(answer, truth):
    """Bits from a cell's true profile, after the best blend with the average cell, without which a zero is fatal."""
    answer, truth = shares(np.maximum(answer, 0)), shares(truth)
    blends = (part * truth.mean(0) + (1 - part) * answer for part in (0.001, 0.01, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9))
    return min(rel_entr(truth, blend).sum(1).mean() for blend in blends) / np.log(2)


def blind(adata):
    """A simulation without its truth."""
    return anndata.AnnData(adata.X.copy(), obsm=dict(adata.obsm))


def truth(seeds):
    rows = []
    for name in chosen(SIMULATIONS):
        for seed in seeds:
            adata = SIMULATIONS[name](rng=seed)
            rare = np.ix_(adata.obs["cell_type"] == "rare", adata.var["marks"] == "rare")
            for method in chosen(METHODS, peers.SLOW):
                found, true = shares(np.maximum(METHODS[method](blind(adata)), 0)), shares(adata.layers["truth"])
                flat = found[:, adata.var["flat"]]
                rows.append({"data": name, "method": method, "error": error(found, true)})
                rows[-1]["invented"] = np.mean(flat.std(0) > 0.05 * flat.mean(0))
                rows[-1]["rare_kept"] = found[rare].sum() / true[rare].sum()
    report("truth", rows, ["data", "method"])


def fork(seed, n_cells=3000, n_genes=600):
    """Cells along a trajectory that forks halfway. Each gene rises or falls somewhere, on one branch or on both."""
    rng = np.random.default_rng(seed)
    time, side = rng.random((n_cells, 1)), rng.choice([-1, 1], (n_cells, 1))
    progress = np.where(side == rng.integers(-1, 2, n_genes), np.minimum(time, 0.5), time)
    change = rng.normal(0, 0.7, n_genes) * np.tanh((progress - rng.random(n_genes)) / 0.15)
    true = shares(rng.lognormal(0, 1, n_genes) * np.exp(change))
    return anndata.AnnData(rng.poisson(true * rng.lognormal(np.log(500), 0.4, (n_cells, 1))).astype(np.float32)), true


def smooth(seeds):
    rows, methods = [], {"scimpeller": ours, "scimpeller, smooth": partial(ours, smooth=True), "MAGIC": peers.magic}
    for seed in seeds:
        adata, true = fork(seed)
        for row in evaluated(load("paul15"), methods, seed):
            rows.append({key: row[key] for key in ("method", "bits", "false_markers")})
            rows[-1]["error on the fork"] = error(methods[row["method"]](adata), true)
    report("smooth", rows, ["method"])


def with_pca(adata):
    """scanpy's usual steps: normalise and log, choose 2,000 variable genes, and run PCA."""
    adata = logged(adata, 1e4)
    sc.pp.highly_variable_genes(adata, n_top_genes=min(2000, adata.n_vars))
    sc.pp.pca(adata, n_comps=min(50, adata.n_vars - 1))
    return adata


def clusters(seeds):
    """The number of clusters is not given. Samples are named only in the row that says so."""
    rows = []
    imputed(si.datasets.cells(n_cells=500), method="gaegat")
    for name in chosen(["pbmc3k", "kang_ifnb", "zeisel", "pbmc_zheng_sorted", "paul15"]):
        adata = load(name)
        usual = with_pca(adata)
        sc.pp.neighbors(usual, transformer="sklearn")
        for seed in seeds:
            sc.tl.leiden(usual, flavor="igraph", n_iterations=2, random_state=seed)
            result, seconds = timed(imputed, adata, method="gaegat", library_key=None, rng=seed)
            results = {"PCA and Leiden": usual.obs["leiden"], "scGAEGAT": result.obs["imputed_cluster"]}
            if section_key(adata):
                results["scGAEGAT, samples named"] = imputed(adata, method="gaegat", rng=seed).obs["imputed_cluster"]
            for method, found in results.items():
                ari = adjusted_rand_score(adata.obs["label"], found)
                rows.append({"data": name, "method": method, "ari": ari, "clusters": found.nunique()})
                rows[-1]["labels"] = adata.obs["label"].nunique()
                if method == "scGAEGAT":
                    rows[-1]["time over Impeller's"] = seconds / timed(imputed, adata, library_key=None)[1]
    report("clusters", rows, ["data", "method"], digits=3)


def embeddings(seeds):
    """Harmony, from harmonypy, follows the PCA where there are several samples."""

    def pca(adata):
        points = with_pca(adata).obsm["X_pca"]
        if section_key(adata):
            from harmonypy import run_harmony

            points = np.asarray(run_harmony(points, adata.obs, "section", verbose=False, random_state=0).Z_corr)
        adata.obsm["X_imputed"] = points if len(points) == adata.n_obs else points.T
        return adata

    rows = []
    for name in chosen(["dlpfc_151673", "merfish_hypothalamus", "pbmc_zheng_sorted", "zeisel", "paul15", "kang_ifnb"]):
        for seed in seeds:
            methods = {"scimpeller": partial(imputed, rng=seed), "PCA": pca}
            for row in evaluated(load(name), methods, seed, protocol="labels"):
                rows.append({"data": name, "method": row["method"], "ari": row["ari"]})
    report("embeddings", rows, ["data", "method"], digits=3)


if __name__ == "__main__":
    command(__doc__, [molecules, truth, smooth, clusters, embeddings], repeats=1)
