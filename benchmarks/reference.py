"""Genes from a reference: a quarter of the shared genes is hidden from the panel, and predicted."""

from dataclasses import dataclass

import anndata
import numpy as np
import pandas as pd
import peers
import scanpy as sc
from common import chosen, command, dense, imputed, load, logged, report, timed, totals
from scipy import stats
from scipy.optimize import isotonic_regression
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier

import scimpeller as si

PAIRS = {
    "xenium_brain": "mop_500",
    "merfish_hypothalamus": "moffitt_scrna",
    "merfish_intestine": "moor_enterocytes",
    "osmfish_cortex": "allen_ssp_33",
    "starmap_visp": "zeisel_named",
    "pbmc_zheng_sorted": "pbmc3k",
}
# Patterns that find one type in both studies' labels.
TYPES = {
    "pbmc_zheng_sorted": {"B": "^B$|CD19", "NK": "NK", "Monocyte": "Mono", "CD8 T": "CD8", "CD4 T": "CD4"},
    "merfish_hypothalamus": {
        **{name: name for name in ("Astrocyte", "Excitatory", "Inhibitory", "Microglia", "Endothelial", "Ependymal")},
        "Mature": "Mature",
        "Immature": "Immature|Newly",
        "Mural": "Mural|Pericytes",
    },
}
# Cells are ranked by a prediction and cut into groups here. The cuts are close at the top, where a marker's cells are.
CUTS = [0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98]


@dataclass
class HiddenGenes:
    panel: anndata.AnnData
    reference: anndata.AnnData
    hidden: anndata.AnnData  # the panel's cells, with the genes that it no longer has

    @classmethod
    def draw(cls, whole, reference, seed):
        """At most 400 shared genes and 1,000 others, the most variable in the reference; and at most 10,000 cells."""
        reference = reference[:, totals(reference.X, 0) >= 10].copy()
        reference = reference[totals(reference.X) > 0].copy()
        spread = sc.experimental.pp.highly_variable_genes(reference, n_top_genes=reference.n_vars, inplace=False)
        ranked = spread["residual_variances"].reindex(reference.var_names).sort_values(ascending=False).index
        shared = ranked[ranked.isin(whole.var_names[totals(whole.X, 0) >= 100])][:400]
        if "spatial" not in whole.obsm:  # a whole transcriptome plays a panel
            whole = whole[:, shared]
        elif whole.n_obs > 10_000:
            from_middle = np.linalg.norm(whole.obsm["spatial"] - np.median(whole.obsm["spatial"], 0), axis=1)
            whole = whole[stats.rankdata(from_middle, "ordinal") <= 10_000]
        hidden = shared[np.random.default_rng(seed).permutation(len(shared)) < len(shared) // 4]
        shown = shared.difference(hidden)
        whole = whole[totals(whole[:, shown].X) >= 3]
        reference = reference[totals(reference[:, shown].X) > 0, reference.var_names.isin([*shared, *ranked[:1000]])]
        sides = whole[:, ~whole.var_names.isin(hidden)].copy(), reference.copy(), whole[:, hidden].copy()
        for side in sides:
            side.X = side.X.astype(np.float32)
        return cls(*sides)

    @property
    def genes(self):
        return list(self.hidden.var_names)

    def predicted(self, **options):
        options = {"reference": self.reference, "genes": self.genes, "n_jobs": 1} | options
        return si.tl.predict_genes(self.panel, **options)

    def scores(self, prediction, layer=None):
        """Each hidden gene's r and bits. Methods answer on different scales, so each is read in its best way."""
        depth = totals(self.panel.to_df(layer).to_numpy())[:, None].clip(1)
        depth = depth / np.median(depth)
        counts, prediction = self.hidden.to_df(layer).to_numpy(), np.nan_to_num(dense(prediction)).clip(0)
        correlations, gains = [], []
        for level in (prediction, prediction / depth):
            gains.append([bits_of_ranking(*gene, depth.ravel()) for gene in zip(level.T, counts.T)])
            for values in (level, np.sqrt(level), np.log1p(level)):
                correlations.append(stats.pearsonr(values.astype(float), np.log1p(counts / depth), axis=0).statistic)
        return max(np.nan_to_num(correlations), key=np.sum), max(np.array(gains), key=np.sum)


def bits_of_ranking(level, counts, depth):
    """What a molecule's cell gains in log2 probability, if cells that are ranked higher may have a higher rate."""
    groups = pd.DataFrame({"counts": counts, "depth": depth}).groupby(
        np.digitize(level, np.quantile(level, CUTS), True)
    )
    seen, expected = (part / max(part.sum(), 1) for part in groups.sum().to_numpy().T)
    lift = isotonic_regression(seen / expected, weights=expected).x
    return seen[seen > 0] @ np.log2(lift[seen > 0])


def task_of(name, seed):
    return HiddenGenes.draw(load(name), load(PAIRS[name]), seed)


def accuracy(seeds):
    rows, others = [], {"SpaGE": peers.spage, "Tangram": peers.tangram, "gimVI": peers.gimvi}

    def run(method, task):
        return others[method](task.panel, task.reference, task.genes) if method in others else task.predicted()

    methods = chosen(["scimpeller", *others], peers.SLOW)
    cells = si.datasets.cells(n_cells=600, n_genes=100)
    for method in methods:  # so that loading and compiling are not timed
        run(method, HiddenGenes.draw(cells[:300], cells[300:], 0))
    for name in chosen(PAIRS):
        for seed in seeds:
            task = task_of(name, seed)
            for method in methods:
                result, seconds = timed(run, method, task)
                r, bits = task.scores(result if method in others else result.X)
                rows.append({"data": name, "method": method, "r": r.mean(), "bits": bits.mean(), "cpu_s": seconds})
                if method not in others:
                    expected = result.var["expected_r"]
                    rows[-1] |= {"expected_r": expected.mean(), "trust": stats.spearmanr(expected, r).statistic}
    report("reference", rows, ["data", "method"], digits=3)


def common_types(labels, patterns):
    labels = pd.Series(np.asarray(labels, dtype=str))
    return np.select([labels.str.contains(pattern) for pattern in patterns.values()], list(patterns), "")


def vote(task):
    """The commonest label of the 30 nearest reference cells, in principal components of the shared genes."""
    shared = task.panel.var_names.intersection(task.reference.var_names)
    theirs, ours = (
        sc.pp.scale(dense(logged(side[:, shared]).X), max_value=10) for side in (task.reference, task.panel)
    )
    pca = PCA(30, random_state=0).fit(theirs)
    nearest = KNeighborsClassifier(30, metric="cosine").fit(pca.transform(theirs), task.reference.obs["label"])
    return nearest.predict(pca.transform(ours))


def labels(seeds):
    rows = []
    for name, patterns in TYPES.items():
        for seed in seeds:
            task = task_of(name, seed)
            truth, result = common_types(task.panel.obs["label"], patterns), task.predicted(labels_key="label")
            found, known = common_types(result.obs["predicted_label"], patterns), truth != ""
            same_type = found[:, None] == common_types(result.obs["predicted_label"].cat.categories, patterns)
            stated = (result.obsm["predicted_label_probabilities"] * same_type).sum(1) * (found != "")
            rows.append({"data": name, "right": (found == truth)[known].mean(), "stated": stated[known].mean()})
            rows[-1]["right by a vote"] = (common_types(vote(task), patterns) == truth)[known].mean()
    report("reference_labels", rows, ["data"], digits=3)


def useless(seeds):
    """Each gene of the reference is shuffled over its cells."""
    rows = []
    for name in chosen(PAIRS):
        for seed in seeds:
            task = task_of(name, seed)
            task.reference.X = np.random.default_rng(seed).permuted(dense(task.reference.X), axis=0)
            rows.append({"data": name, "flat": np.mean(task.predicted().var["expected_r"] == 0)})
    report("reference_useless", rows, ["data"], digits=3)


def joined(seeds):
    """A panel and a reference in one object, with NaN for what the panel lacks. GNLY is a marker of NK cells."""
    rows = []
    for seed in seeds:
        task = task_of("pbmc_zheng_sorted", seed)
        panel = task.panel[:, task.panel.var_names != "GNLY"]
        both = pd.concat([panel.to_df(), task.reference.to_df()], keys=["panel", "reference"])
        adata = anndata.AnnData(both.to_numpy(), obs={"study": both.index.get_level_values(0).to_numpy()})
        found = imputed(adata, batch_key="study").layers["imputed"][: panel.n_obs, both.columns.get_loc("GNLY")]
        killers = panel.obs["label"].str.contains("NK").to_numpy()
        measured = load("pbmc_zheng_sorted")[panel.obs_names[killers], "GNLY"].X.mean()
        rows.append({"gene": "GNLY in NK cells", "imputed": found[killers].mean(), "measured": measured})
    report("reference_joined", rows, ["gene"], digits=3)


if __name__ == "__main__":
    command(__doc__, [accuracy, labels, useless, joined], repeats=1)
