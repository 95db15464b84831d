"""What each part of the two methods adds: the same data is imputed with one part left out at a time."""

from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import spillover
from accuracy import SIMULATIONS, blind, error, evaluated, ours
from common import chosen, command, load, report


def zero_slopes(parts, embedding, follows, precision, rng):
    return np.zeros((2, *precision.shape), dtype=np.float32)


def zero_weights(training, embedding, head, allowed, has_counts, rng):
    return np.zeros(allowed.shape, dtype=np.float32)


def variant(module=None, replaced=None, **options):
    """Some parts have no argument that turns them off, so names in one of the package's modules are `replaced`."""

    def method(adata):
        with patch.multiple(f"scimpeller.{module}", **replaced) if replaced else nullcontext():
            return ours(adata, **options)

    return method


UNTRAINED = {"max_steps": 1, "learning_rate": 1e-9}
IMPELLER = {
    "everything": variant(),
    "another seed": variant(rng=1),
    "no training": variant(**UNTRAINED),
    "no spatial graph": variant(graphs="gene"),
    "no gene paths": variant(graphs="spatial"),
    "no contact features": variant("_features.feature_map", {"_CONTACT_COMPONENTS": 0}),
    "no gene head": variant("_gene_model.fit", {"_regress": zero_slopes}),
    "no refinement": variant("_gene_model.fit", {"fit_refinement": zero_weights, "burst_weights": lambda *_: 0}),
}
GAEGAT = {
    "everything": variant(method="gaegat"),
    "another seed": variant(method="gaegat", rng=1),
    "no training": variant(method="gaegat", **UNTRAINED),
    "no messages": variant(method="gaegat", graph_autoencoder=False),
    "no attention": variant(method="gaegat", n_heads=0),
    "Impeller instead": variant(),
}


def bits(name, methods, seed):
    return {row["method"]: row["bits"] for row in evaluated(load(name), methods, seed)}


def errors(name, methods, seed):
    adata = SIMULATIONS[name](rng=seed)
    return {key: error(method(blind(adata)), adata.layers["truth"]) for key, method in methods.items()}


def effects(name, methods, seed):
    tissue = spillover.Staged.of(load(name), seed, leaky=False)
    return {key: tissue.scores(method(blind(tissue.adata)))["effect_kept"] for key, method in methods.items()}


def study(name, methods, measures, seeds):
    rows, methods = [], {key: methods[key] for key in chosen(methods)}
    for data in chosen(measures):
        for seed in seeds:
            for method, value in measures[data](data, methods, seed).items():
                rows.append({"data": data, "measure": measures[data].__name__, "method": method, "value": value})
    report(name, rows, ["data", "measure", "method"])


def impeller(seeds):
    measures = {"dlpfc_151673": bits, "merfish_hypothalamus": bits, "tissue_30": errors, "tissue_300": errors}
    study("parts_impeller", IMPELLER, measures | {"zeisel": effects}, seeds)


def gaegat(seeds):
    study("parts_gaegat", GAEGAT, {"paul15": bits, "cells_100": errors, "cells_1000": errors}, seeds)


if __name__ == "__main__":
    command(__doc__, [impeller, gaegat], repeats=1)
