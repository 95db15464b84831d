"""What imputation keeps, what it invents, and whether its uncertainty and the tests on split counts hold."""

import anndata
import numpy as np
import scanpy as sc
from accuracy import SIMULATIONS, evaluated
from common import command, dense, imputed, load, report, shares
from scipy import stats
from sklearn.cluster import KMeans

import scimpeller as si


def rare(seeds):
    rows, adata = [], load("zeisel")
    for label in adata.obs["label"].value_counts().index[-3:]:
        own, observed = (adata.obs["label"] == label).to_numpy(), shares(adata.X)
        markers = np.argsort(-observed[own].mean(0) / (observed[~own].mean(0) + 1e-5))[:10]
        for seed in seeds:
            kept = np.sort(
                np.r_[np.flatnonzero(~own), np.random.default_rng(seed).choice(np.flatnonzero(own), 15, False)]
            )
            found, seen, few = (
                shares(imputed(adata[kept]).layers["imputed"])[:, markers],
                observed[kept][:, markers],
                own[kept],
            )
            rows.append({"type": label, "markers kept": found[few].mean() / seen[few].mean()})
            rows[-1]["in other cells, over observed"] = found[~few].mean() / seen[~few].mean()
    report("limits_rare", rows, ["type"], digits=3)


def shuffles(seeds):
    """Each gene is shuffled among 50 cells of like depth; or else the positions are shuffled."""
    rows = []
    for name in ("dlpfc_151673", "merfish_hypothalamus"):
        for seed in seeds:
            rng, adata = np.random.default_rng(seed), load(name)
            counts, row = dense(adata.X), {"data": name}
            for cells in np.array_split(np.argsort(counts.sum(1)), adata.n_obs // 50):
                counts[cells] = rng.permuted(counts[cells], axis=0)
            top = np.argsort(-counts.sum(0))[:1000]
            result = imputed(anndata.AnnData(counts, obsm=dict(adata.obsm)))
            for key, values in (("raw", counts), ("imputed", result.layers["imputed"])):
                values = shares(values)[:, top]
                pairs = np.corrcoef(values.T) * np.outer(*[values.std(0) > 1e-3 * values.mean(0)] * 2)
                row[f"pairs above 0.1, {key}"] = np.mean(np.abs(pairs[np.triu_indices(len(top), 1)]) > 0.1)
            adata.obsm["spatial"] = rng.permutation(adata.obsm["spatial"])
            result = imputed(adata)
            values = shares(result.layers["imputed"])[:, result.var["imputed_signal"]]
            morans = sc.metrics.morans_i(result.obsp["spatial_connectivities"], values.T)
            rows.append(row | {"99th percentile of Moran's I": np.nanquantile(morans, 0.99)})
    report("limits_shuffles", rows, ["data"], digits=3)


def stability(seeds):
    rows = []
    for name in ("dlpfc_151673", "merfish_hypothalamus", "paul15"):
        for seed in seeds:
            pair = [imputed(load(name), rng=2 * seed + which) for which in (0, 1)]
            genes = (pair[0].var["imputed_signal"] & pair[1].var["imputed_signal"]).to_numpy()
            first, second = (shares(result.layers["imputed"])[:, genes] for result in pair)
            correlations = ((first - first.mean(0)) * (second - second.mean(0))).mean(0) / first.std(0) / second.std(0)
            rows.append({"data": name, "median correlation": np.nanmedian(correlations)})
    report("limits_stability", rows, ["data"], digits=3)


def transfer(seeds):
    """A model of one section is applied to the next."""
    first, second = (load(name) for name in ("dlpfc_151673", "dlpfc_151674"))
    genes = first.var_names.intersection(second.var_names)
    model = si.tl.fit(first[:, genes].copy(), n_jobs=1)
    methods = {"saved model": lambda adata: imputed(adata, model=model), "new fit": imputed}
    rows = [row for seed in seeds for row in evaluated(second[:, genes], methods, seed)]
    report("limits_transfer", [{key: row[key] for key in ("method", "bits")} for row in rows], ["method"])


def rates(seeds):
    rows = []
    for name, simulation in SIMULATIONS.items():
        for seed in seeds:
            adata = imputed(simulation(rng=seed), uncertainty=True)
            truth = shares(adata.layers["truth"]) * np.asarray(adata.X.sum(1))
            mean, sd = (np.maximum(adata.layers[key], 1e-12).astype(float) for key in ("imputed", "imputed_sd"))
            covered = np.abs(stats.gamma.cdf(truth, (mean / sd) ** 2, scale=sd**2 / mean) - 0.5) < 0.45
            # No gamma covers a rate of exactly zero, which a marker has outside its type.
            counted = (truth > 0) & (adata.var["imputed_signal"] & ~adata.var["flat"]).to_numpy()
            weak = truth.sum(0) < np.median(truth.sum(0)[counted.any(0)])
            rows.append(
                {
                    "data": name,
                    "weak genes": covered[counted & weak].mean(),
                    "strong genes": covered[counted & ~weak].mean(),
                }
            )
    report("limits_rates", rows, ["data"], digits=3)


def counts(seeds):
    rows = []
    for name in ("dlpfc_151673", "paul15", "merfish_hypothalamus"):
        for seed in seeds:
            adata, rng = load(name), np.random.default_rng(seed)
            held = rng.binomial(dense(adata.X).astype(int), 0.2)
            adata.X = dense(adata.X) - held
            adata = imputed(adata, uncertainty=True)
            scale = held.sum(1, keepdims=True) / np.maximum(adata.X.sum(1, keepdims=True), 1)
            chosen = (rng.random(held.shape) < 3e5 / held.size) & (adata.layers["imputed"] * scale > 0)
            mean, sd = ((adata.layers[key] * scale)[chosen] for key in ("imputed", "imputed_sd"))
            law, seen = stats.nbinom((mean / sd) ** 2, 1 / (1 + sd**2 / mean)), held[chosen]
            place = np.abs(law.cdf(seen - 1) + rng.random(len(seen)) * law.pmf(seen) - 0.5)
            rows.append({"data": name} | {f"{level:.0%}": np.mean(place < level / 2) for level in (0.5, 0.9, 0.99)})
            rows[-1]["90%, where over 1 molecule is expected"] = np.mean(place[mean > 1] < 0.45)
    report("limits_counts", rows, ["data"], digits=3)


def splitting(seeds):
    """Impute, cut into two clusters (some counts are added, or noise would be flat), and compare mean shares."""
    rows = []
    for dispersion in (0, 0.5):
        for fold in (1, 2):
            for seed in seeds:
                rng, changed = np.random.default_rng(seed), np.arange(1000) < 100
                mean = rng.lognormal(0, 1, 1000) * np.where(
                    np.outer(np.arange(1000) < 500, changed), fold ** rng.choice([-1.0, 1], 1000), 1
                )
                mean *= rng.lognormal(0, 0.4, (1000, 1))
                adata = anndata.AnnData(
                    rng.poisson(mean * (rng.gamma(1 / dispersion, dispersion, mean.shape) if dispersion else 1))
                )
                si.pp.split_counts(adata)
                si.pp.split_counts(adata, dispersion=0, keys_added=("binomial_train", "binomial_test"))
                row = {"dispersion": str(dispersion), "true groups": "two, 100 genes twofold" if fold > 1 else "none"}
                ways = {
                    "no split": (None, None),
                    "binomial": ("binomial_train", "binomial_test"),
                    "split_counts": ("train", "test"),
                }
                for way, (train, test) in ways.items():
                    found = imputed(adata, layer=train).layers["imputed"] + 0.1 * adata.to_df(train).to_numpy()
                    flat = np.outer(found.sum(1), found.sum(0) / found.sum())
                    first = (
                        KMeans(2, random_state=0).fit_predict(sc.pp.pca((found - flat) / np.sqrt(flat), n_comps=2)) == 0
                    )
                    tested = adata.to_df(test).to_numpy()
                    tested = tested / tested[:, ~changed].sum(1, keepdims=True)
                    called = stats.ttest_ind(tested[first], tested[~first], equal_var=False).pvalue < 0.05
                    row[f"false positives, {way}"] = called[~changed].mean()
                row["power, split_counts"] = called[changed].mean() if fold > 1 else np.nan
                rows.append(row)
    report("limits_splitting", rows, ["dispersion", "true groups"], digits=3)


if __name__ == "__main__":
    command(__doc__, [rare, shuffles, stability, transfer, rates, counts, splitting], repeats=1)
