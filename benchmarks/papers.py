"""The two papers' tables and figures on public data: a tenth of the non-zero log values hidden, mean ± SD."""

from functools import cache, partial
from unittest.mock import patch

import numpy as np
import scanpy as sc
from common import command, load, show
from convolutions import LAYERS, Convolution
from sklearn.metrics import davies_bouldin_score, silhouette_score

import scimpeller as si
from scimpeller._encoders.impeller.settings import OPERATORS
from scimpeller._evaluation.labels import agreement


@cache
def section(name, n_cells=None):
    """Log-normalised, filtered to the paper's density, and with `n_cells` cut to the cells around the middle."""
    adata = load(name)
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    xy = adata.obsm["spatial"]
    adata = adata[np.sort(np.argsort(np.linalg.norm(xy - np.median(xy, 0), axis=1))[:n_cells])]
    return adata[:, np.asarray((adata.X > 0).mean(0)).ravel() >= 0.1].copy()


def impeller(**settings):
    return partial(si.tl.impute, objective="published", **settings)


def convolution(kind, n_layers=2, max_steps=100):
    def method(adata):
        settings = Convolution(kind, n_layers, max_steps)
        with patch("scimpeller.tl._impute.resolve_method", return_value=(kind, settings, "spatial")):
            si.tl.impute(adata, objective="published")

    return method


def compare(title, data, methods, seeds, metrics=("l1", "cosine", "rmse"), **options):
    rows = []
    for name, adata in data.items():
        table = si.tl.evaluate(adata, methods=methods, protocol="entries", repeats=len(seeds), **options)
        for (method, _), part in table.groupby(["method", "repeat"], sort=False):
            rows.append({"data": name, "method": method} | part.set_index("metric")["value"][list(metrics)].to_dict())
    show(title, rows, by=["data", "method"], spread=True)


def dlpfc():
    return {"dlpfc_151673": section("dlpfc_151673")}


def table2(seeds):
    methods = {name: name for name in ("eknn", "esnn", "seknn", "sesnn", "impeller")}
    compare("Impeller's Table 2", dlpfc() | {"slideseq_ovary": section("slideseq_ovary", 5000)}, methods, seeds)


def fifth(seeds):
    """The paper hides one tenth for validation and another for the test."""
    compare("Impeller, a fifth hidden", dlpfc(), ["impeller"], seeds, held_out=0.2)


def table3(seeds):
    """A convolution's receptive field is its layers, and its cost too; Impeller reaches it with two layers."""
    rows, adata = [], section("slideseq_ovary", 300)
    for field in (2, 8, 32, 128):
        methods = {kind: convolution(kind, field, 40) for kind in LAYERS}
        methods["Impeller"] = impeller(n_layers=2, path_length=field // 2 + 1, max_steps=40)
        table = si.tl.evaluate(adata, methods=methods, protocol="entries", repeats=len(seeds)).query("metric == 'rmse'")
        rows += [
            {"receptive field": str(field), **dict(zip(part["method"], part["value"]))}
            for _, part in table.groupby("repeat")
        ]
    show("Impeller's Table 3 (RMSE)", rows, by="receptive field", spread=True)


def table4(seeds):
    rows = []
    for name, method in ({kind: convolution(kind) for kind in LAYERS} | {"Impeller": impeller()}).items():
        records = []
        table = si.tl.evaluate(
            section("dlpfc_151673"),
            methods={
                name: lambda adata, method=method, records=records: (
                    method(adata) or records.append(adata.uns["imputed"])
                )
            },
            protocol="entries",
            repeats=len(seeds),
        )
        for record, (_, part) in zip(records, table.groupby("repeat")):
            found, steps = part.set_index("metric")["value"], float(record["loss"]["step"][-1])
            rows.append(
                {
                    "layer": name,
                    "parameters": record["n_parameters"] / 1000,
                    "steps": steps,
                    **found[["cpu_seconds", "rmse"]],
                }
            )
    show("Impeller's Table 4 (parameters in thousands)", rows, by="layer", spread=True)


def figure2(seeds):
    compare(
        "Impeller's Figure 2",
        dlpfc(),
        {name: impeller(graphs=name) for name in ("spatial", "gene", "both")},
        seeds,
        ["rmse"],
    )


def figure3(seeds):
    compare("Impeller's Figure 3", dlpfc(), {name: impeller(operator=name) for name in OPERATORS}, seeds, ["rmse"])


def figure4(seeds):
    values = {"q": (0.1, 5), "path_length": (2, 16), "n_layers": (1, 10), "n_paths": (1, 32), "width": (2, 16, 256)}
    methods = {f"{name}={value}": impeller(**{name: value}) for name, tried in values.items() for value in tried}
    compare("Impeller's Figure 4", dlpfc(), methods, seeds, ["rmse"])


@cache
def prepared(name):
    """As in scGAEGAT's paper: the 2,000 genes of largest SD, and a log transform."""
    adata = load(name)
    sc.pp.filter_genes(adata, min_cells=adata.n_obs // 100)
    adata = adata[:, np.sort(np.argsort(-adata.X.toarray().std(0))[:2000])].copy()
    sc.pp.log1p(adata)
    return adata


def gaegat_imputation(seeds):
    data = {name: prepared(name) for name in ("zeisel", "klein_subset", "chung")}
    for share in (0.1, 0.3):
        compare(f"scGAEGAT, {share:.0%} hidden", data, ["gaegat"], seeds, ["l1", "median_l1", "cosine"], held_out=share)


def gaegat_ablation(seeds):
    """Tables 1 to 6: each run gives its imputation errors and its clusters."""
    rows = []
    variants = {f"{n} heads": {"n_heads": n} for n in (0, 1, 3, 5, 8)} | {
        "no graph autoencoder": {"graph_autoencoder": False}
    }
    for name in ("klein_subset", "chung"):
        for variant, settings in variants.items():
            for seed in seeds:
                found = {}

                def method(adata, settings=settings, seed=seed, found=found, labels=prepared(name).obs["label"]):  # noqa: B008
                    si.tl.impute_gaegat(adata, objective="published", rng=seed, **settings)
                    clusters, points = adata.obs["imputed_cluster"], adata.obsm["X_imputed"]
                    found |= {key: agreement(labels, clusters)[key] for key in ("ari", "nmi")}
                    found |= {
                        "silhouette": silhouette_score(points, clusters),
                        "davies_bouldin": davies_bouldin_score(points, clusters),
                    }

                errors = si.tl.evaluate(prepared(name), methods=method, protocol="entries", rng=seed).set_index(
                    "metric"
                )["value"]
                rows.append({"data": name, "variant": variant, **errors[["l1", "cosine"]], **found})
    show("scGAEGAT's Tables 1 to 6", rows, by=["data", "variant"], spread=True)


if __name__ == "__main__":
    studies = [table2, fifth, table3, table4, figure2, figure3, figure4, gaegat_imputation, gaegat_ablation]
    command(__doc__, studies, repeats=2)
