"""Genes from a reference: accuracy by the referee's protocol, labels, useless references, and time."""

import time

import anndata
import numpy as np
import pandas as pd
from accuracy import peers
from common import command, dense, load, show
from measure import isolated, tissue_file, watched
from panel import Task, logged
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier

import scimpeller as si

PAIRS = {
    "merfish_hypothalamus": "moffitt_scrna",
    "merfish_intestine": "moor_enterocytes",
    "osmfish_cortex": "allen_ssp_33",
    "pbmc_zheng_sorted": "pbmc3k",
    "starmap_visp": "zeisel_named",
    "xenium_brain": "mop_500",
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


def task_of(name, seed):
    return Task(load(name), load(PAIRS[name]), seed)


def accuracy(seeds):
    rows = []
    for seed in seeds:
        for name, reference in PAIRS.items():
            task, start = task_of(name, seed), time.process_time()
            result = si.tl.predict_genes(task.query, reference=task.reference, genes=task.genes)
            seconds, expected = time.process_time() - start, result.var["expected_r"].to_numpy()
            row = {"panel": name, "seed": seed, **task.score(result.X, expected), "expected_r": expected.mean()}
            for column in ("r", "bits"):
                found = peers(f"{name} from {reference}", column)
                row[f"{column}, best peer"] = max(value for peer, value in found.items() if peer != "sketch")
            rows.append(row | {"cpu_s": seconds})
    rows += [row | {"panel": "mean"} for row in rows]
    show("Seed 0, beside the peers", [row for row in rows if not row["seed"]], by="panel", digits=3)
    show(
        "All seeds",
        [{key: row[key] for key in ("panel", "r", "bits", "trust", "expected_r")} for row in rows],
        "panel",
        digits=3,
    )


def common_types(labels, patterns):
    labels = pd.Series(np.asarray(labels, dtype=str))
    return np.select([labels.str.contains(pattern) for pattern in patterns.values()], list(patterns), "")


def labels(seeds):
    rows = []
    for name, patterns in TYPES.items():
        task = task_of(name, 0)
        task.reference.obs["label"] = load(PAIRS[name]).obs["label"]
        given = load(name).obs["label"][task.query.obs_names]
        truth = common_types(given, patterns)
        result = si.tl.predict_genes(task.query, reference=task.reference, genes=task.genes[:1], labels_key="label")
        found = common_types(result.obs["predicted_label"], patterns)
        same_type = found[:, None] == common_types(result.obs["predicted_label"].cat.categories, patterns)
        stated = (result.obsm["predicted_label_probabilities"] * same_type).sum(1) * (found != "")

        sides = [
            np.nan_to_num(stats.zscore(logged(side[:, task.shared]))).clip(max=10)
            for side in (task.reference, task.query)
        ]
        pca = PCA(30, random_state=0).fit(sides[0])
        vote = KNeighborsClassifier(30, metric="cosine").fit(pca.transform(sides[0]), task.reference.obs["label"])
        voted = common_types(vote.predict(pca.transform(sides[1])), patterns)
        known, flagged = truth != "", result.obs["reference_lacks"].to_numpy()
        rows.append(
            {
                "panel": name,
                "right": (found == truth)[known].mean(),
                "stated probability": stated[known].mean(),
                "right, vote of 30": (voted == truth)[known].mean(),
                "flagged, types in the reference": flagged[known].mean(),
                "flagged, other cells": flagged[~known].mean(),
            }
        )
    show("Labels", rows, digits=3)


def useless(seeds):
    rows = []
    for name in PAIRS:
        task, rng = task_of(name, 0), np.random.default_rng(0)
        counts = dense(task.reference.X)
        for kind, axis in (("each gene shuffled over cells", 0), ("gene names shuffled", 1)):
            task.reference.X = rng.permuted(counts, axis=0) if axis == 0 else rng.permutation(counts, axis=1)
            result = si.tl.predict_genes(task.query[:2500].copy(), reference=task.reference, genes=task.genes)
            flat, transfer = np.mean(result.var["expected_r"] == 0), result.uns["predicted"]["scores"]["transfer"]
            rows.append({"panel": name, "reference": kind, "flat": flat, "transfer": transfer})
    show("Useless references", rows, digits=2)


def million_case(panel_path, reference_path):
    panel, reference = anndata.read_h5ad(panel_path), anndata.read_h5ad(reference_path)
    seconds, peak = watched(lambda: si.tl.predict_genes(panel, reference=reference, genes=reference.var_names[-10:]))
    return {"s": seconds, "peak GB": peak}


def million(seeds):
    """The two simulations share their genes' names and no biology, which does not change the work."""
    found = isolated(million_case, tissue_file(1_000_000, 300, 200, 10), tissue_file(100_000, 20_000, 2000, 20))
    show("A million cells x 300 genes, from 100,000 x 20,000", [found], digits=3)


if __name__ == "__main__":
    command(__doc__, [accuracy, labels, useless, million], repeats=5)
