"""Time and peak memory of each public function and the command line. Each case runs in a process of its own."""

import cProfile
import os
import pstats
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from timeit import timeit
from unittest.mock import patch

import anndata
import h5py
import matplotlib
import numpy as np
import psutil
from common import SHARED, command, load, show
from measure import isolated, tissue, tissue_file, watched
from sklearn.neighbors import NearestNeighbors

import scimpeller as si

matplotlib.use("agg")
PP = ["pp.spatial_graph", "pp.gene_graph", "pp.ltmg", "pp.split_counts"]
STAGES = {
    "read": "read", "split": "deal_sample", "basis": "fit_basis", "neighbours": "nearest_within", "training": "train",
    "gene head": "fit_regression", "refinement": "fit_refinement", "intercepts": "fit_shares", "scoring": "score",
    "normaliser": "normalise", "layer": "make_layers",
}  # fmt: skip


def plain(function, **options):
    return lambda adata: partial(function, adata, **options)


def with_model(adata):
    return partial(si.tl.impute, adata, model=si.tl.fit(adata[:2000].copy()))


def save_and_load(adata):
    model = si.tl.fit(adata[:2000].copy())

    def call():
        with tempfile.TemporaryDirectory() as folder:
            model.save(Path(folder, "model"))
            si.load(Path(folder, "model"))

    return call


def plot(function, method="impeller", **options):
    def prepared(adata):
        si.tl.impute(adata, method=method, max_steps=20)
        return lambda: (function(adata, show=False, **options), matplotlib.pyplot.gcf().canvas.draw())

    return prepared


def calls():
    """Each takes the data, does what is not to be timed, and gives the call that is."""
    table = partial(si.tl.evaluate, tissue(300), methods="raw")
    return {
        **{name: plain(getattr(si.pp, name[3:])) for name in PP},
        "tl.impute": plain(si.tl.impute),
        "tl.impute, lazy": plain(si.tl.impute, lazy=True),
        "tl.impute, with uncertainty": plain(si.tl.impute, uncertainty=True),
        "tl.impute, with a model": with_model,
        "tl.impute_impeller, as published": plain(si.tl.impute_impeller, objective="published"),
        "tl.impute_gaegat": plain(si.tl.impute_gaegat),
        "tl.impute_gaegat, as published": plain(si.tl.impute_gaegat, objective="published"),
        "tl.impute_neighbors": plain(si.tl.impute_neighbors),
        "tl.fit": plain(si.tl.fit),
        "Model.save and load": save_and_load,
        "tl.evaluate, raw and impeller": plain(si.tl.evaluate, methods=["raw", "impeller"]),
        "pl.compare": plot(si.pl.compare, genes=["gene10", "gene20"]),
        "pl.report": plot(si.pl.report, groupby="cell_type"),
        "pl.dotplot": plot(si.pl.dotplot, genes=[f"gene{number}" for number in range(12)], groupby="cell_type"),
        "pl.paths": plot(si.pl.paths, cell=5),
        "pl.cell_graph": plot(si.pl.cell_graph, "gaegat"),
        "pl.evaluation": lambda adata: plot_table(table()),
        "datasets.tissue": lambda adata: partial(si.datasets.tissue, n_cells=adata.n_obs, n_genes=adata.n_vars),
        "datasets.cells": lambda adata: partial(si.datasets.cells, n_cells=adata.n_obs, n_genes=adata.n_vars),
    }


def plot_table(table):
    return lambda: (si.pl.evaluation(table, show=False), matplotlib.pyplot.gcf().canvas.draw())


def case(name, path=None):
    """A cold and a warm call on 500 cells, and then one on the cells at `path`."""
    prepare = calls()[name]
    row = {when: watched(prepare(tissue(500)))[0] for when in ("cold", "warm")}
    if path is not None:
        call = prepare(anndata.read_h5ad(path))
        before, start = psutil.Process().memory_info().rss / 1e9, os.times().user
        row["s"], row["peak"] = watched(call)
        row |= {"added": max(row["peak"] - before, 0), "cpu": os.times().user - start}
    return row


def functions(seeds):
    rows = []
    for name in calls():
        small, large = (isolated(case, name, tissue_file(n_cells)) for n_cells in (10_000, 100_000))
        rows.append({"call": name, "500 cells, cold: s": small["cold"], "warm: s": small["warm"]})
        for label, found in (("10,000", small), ("100,000", large)):
            rows[-1] |= {f"{label}: s": found["s"], f"{label}: GB added": found["added"]}
    show("Seconds and memory, 500 genes", rows, digits=2)


def million(seeds):
    rows = []
    for name in (*PP, "tl.impute", "tl.impute, lazy", "tl.impute_gaegat"):
        small, large = (isolated(case, name, tissue_file(n_cells)) for n_cells in (100_000, 1_000_000))
        rows.append({"call": name, "s": large["s"], "peak GB": large["peak"], "GB added": large["added"]})
        for label, key in (("wall time", "s"), ("user CPU time", "cpu"), ("memory added", "added")):
            rows[-1][f"{label}, x"] = large[key] / small[key]
    show("A million cells x 500 genes, and the factor over 100,000", rows, digits=3)


def threads_case(path, n_jobs):
    si.tl.impute(tissue(500))
    # Not `watched`, whose thread would take from the second core.
    return timeit(partial(si.tl.impute, anndata.read_h5ad(path), n_jobs=n_jobs), "import gc; gc.enable()", number=1)


def threads(seeds):
    times = [[isolated(threads_case, tissue_file(100_000), n_jobs) for n_jobs in (1, 2)] for _ in range(5)]
    one, two = np.median(times, axis=0)
    ratios = np.divide(*np.transpose(times))
    row = {"one thread, s": one, "two, s": two, "times faster": one / two}
    show("100,000 cells x 500 genes", [row | {"range of five": f"{ratios.min():.2f} to {ratios.max():.2f}"}], digits=3)


def lazy(seeds):
    adata = anndata.read_h5ad(tissue_file(100_000, 5000, 600, 5))
    si.tl.impute(adata, lazy=True)
    layer = adata.layers["imputed"]
    layer[:, -1].compute()
    parts = {"one gene": layer[:, 0], "five scattered genes": layer[:, list(range(0, 5000, 1000))], "all": layer.sum(0)}
    show(
        "A lazy layer of 100,000 x 5,000", [{name: watched(part.compute)[0] for name, part in parts.items()}], digits=2
    )


def device(seeds):
    """A GPU against the CPU. Without one it gives the CPU's row alone."""
    import torch

    from scimpeller._encoders import training

    def clock(step, n_steps, schedule=training.schedule):
        if step in (20, 120):  # both before the first check on held-out entries
            torch.cuda.synchronize() if where == "cuda" else None
            marks.append(time.perf_counter())
        return schedule(step, n_steps)

    section, rows = load("dlpfc_151673"), []
    expected = si.tl.impute(section, device="cpu", copy=True).layers["imputed"]
    for where in ["cpu", "cuda"][: 1 + torch.cuda.is_available()]:
        marks, found = [], si.tl.impute(section, device=where, copy=True)
        with patch.object(training, "schedule", clock):
            si.tl.impute(section, device=where, objective="published", max_steps=720, copy=True)
        large = anndata.read_h5ad(tissue_file(1_000_000))
        rows.append(
            {
                "device": torch.cuda.get_device_name() if where == "cuda" else where,
                "dlpfc_151673, bits": found.uns["imputed"]["scores"]["bits"],
                "relative gap to the CPU": np.abs(found.layers["imputed"] - expected).sum() / expected.sum(),
                "ms a step, as published": (marks[1] - marks[0]) * 10,
                "a million cells, s": watched(partial(si.tl.impute, large, device=where))[0],
            }
        )
    show("Devices", rows, digits=3)


def first_call(seeds):
    with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
        show("With nothing compiled yet", [isolated(case, "tl.impute")], digits=2)
    del os.environ["NUMBA_CACHE_DIR"]


def real_case(name):
    si.tl.impute(tissue(500))
    adata = load(name)
    seconds, peak = watched(lambda: si.tl.impute(adata, library_key="section" if "section" in adata.obs else None))
    held = (adata.X.data.nbytes + adata.X.indices.nbytes + adata.layers["imputed"].nbytes) / 1e9
    return {
        "data": name,
        "cells x genes": "{:,} x {:,}".format(*adata.shape),
        "s": seconds,
        "peak GB": peak,
        "input and layer, GB": held,
    }


def real(seeds):
    show(
        "Real tissue", [isolated(real_case, path.stem) for path in sorted(SHARED.glob("data/spatial/*.h5ad"))], digits=3
    )


def stages(seeds):
    si.tl.impute(tissue(500))
    rows = {stage: {"stage": stage} for stage in STAGES}
    for name, adata in (("dlpfc_151673", load("dlpfc_151673")), ("100,000 x 500", tissue(100_000))):
        profile = cProfile.Profile()
        profile.runcall(si.tl.impute, adata, n_jobs=1)
        stats = pstats.Stats(profile)
        for stage, function in STAGES.items():
            times = [
                value[3]
                for (file, _, called), value in stats.stats.items()
                if called == function and "scimpeller" in file
            ]
            rows[stage][name] = f"{min(times) / stats.total_tt:.0%}"
    show("Share of the time by stage, one thread", list(rows.values()))


def walks(seeds):
    from scimpeller._graphs.adjacency import from_table
    from scimpeller._graphs.walks import walker

    rows = []
    for n_cells in (5000, 1_000_000):
        graph = from_table(np.random.default_rng(0).integers(n_cells, size=(n_cells, 10), dtype=np.int32))
        for p, q in ((1, 1), (2, 0.5), (0.5, 2)):
            sample, starts = walker(graph, p=p, q=q), np.arange(2_000_000) % n_cells
            seconds = np.median([watched(partial(sample, starts, 8, seed))[0] for seed in range(5)])
            rows.append({"cells": f"{n_cells:,}", "p, q": f"{p}, {q}", "million steps a second": 14 / seconds})
    show("Walks on one core, ten random neighbours a cell", rows, digits=3)


def recall(seeds):
    rows = []
    for n_cells in (10_000, 100_000, 1_000_000):
        points = np.random.default_rng(0).normal(size=(n_cells, 20)) / np.arange(1, 21) ** 0.7
        adata = anndata.AnnData(obs={"number": np.arange(n_cells)}, obsm={"X_pca": points})
        si.pp.gene_graph(adata, use_rep="X_pca")
        exact = NearestNeighbors(n_neighbors=16, algorithm="brute").fit(points).kneighbors_graph(points[:1000])
        found = (adata.obsp["gene_distances"][:1000] > 0).multiply(exact).sum()
        rows.append({"cells": f"{n_cells:,}", "share of the 15 nearest found": found / 15_000})
    show("The approximate neighbour search", rows, digits=2)


def command_line(seeds):
    rows, small, large = [], (1000, 2000, 100), (200_000, 20_000, 4000, 20)
    for size, suffix in ((small, "h5ad"), (large, "h5ad"), (large, "zarr")):
        source = tissue_file(*size)
        with tempfile.TemporaryDirectory() as folder, h5py.File(source) as file:
            child = subprocess.Popen([sys.executable, "-m", "scimpeller", "impute", source, f"{folder}/out.{suffix}"])
            seconds, peak = watched(child.wait, psutil.Process(child.pid))
            if child.returncode:
                raise SystemExit("The command failed.")
            row = {"cells x genes": "{:,} x {:,}".format(*size), "stored counts": f"{len(file['X/data']):,}"}
            rows.append(row | {"to": f".{suffix}", "s": seconds, "peak GB": peak})
    show("scimpeller impute, from disk to disk", rows, digits=3)


if __name__ == "__main__":
    studies = [first_call, functions, threads, real, stages, lazy, walks, recall, million, command_line, device]
    command(__doc__, studies, repeats=1)
