"""Time and peak memory. Each case runs in a process of its own, on one thread unless it says otherwise."""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import anndata
import matplotlib
import numpy as np
import peers
import psutil
from accuracy import with_pca
from common import chosen, command, load, report, timed, totals
from measure import FOLDER, isolated, side_by_side, threads, tissue, tissue_file, watched
from sklearn.neighbors import NearestNeighbors

import scimpeller as si

matplotlib.use("agg")
SIZES = (10_000, 100_000)
N_PANEL, N_REFERENCE = 300, 5000  # the genes of a panel, and the cells of its reference


def magic_case(name):
    for method in (peers.magic, si.tl.impute):
        method(tissue(500))
    adata = load(name)
    theirs, ours = timed(peers.magic, adata)[1], timed(si.tl.impute, adata)[1]
    return {"data": name, "MAGIC, s": theirs, "scimpeller, s": ours, "times faster": theirs / ours}


def magic(seeds):
    names = chosen(["dlpfc_151673", "xenium_brain", "pbmc_zheng_sorted", "slideseq_ovary"])
    report("speed_magic", [isolated(magic_case, name) for name in names for _ in seeds], ["data"], digits=3)


def plain(function, **options):
    return lambda adata: partial(function, adata, **options)


def predicting(adata):
    reference = tissue(N_REFERENCE if adata.n_obs > 500 else 500)
    return partial(si.tl.predict_genes, adata[:, :N_PANEL].copy(), reference=reference)


# Each takes the data, does what is not to be timed, and gives the call that is.
CALLS = {
    "impute": plain(si.tl.impute),
    "smooth": plain(si.tl.impute, smooth=True),
    "lazy": plain(si.tl.impute, lazy=True),
    "uncertainty": plain(si.tl.impute, uncertainty=True),
    "model": lambda adata: partial(si.tl.impute, adata, model=si.tl.fit(tissue(500))),
    "impute_gaegat": plain(si.tl.impute_gaegat),
    "predict_genes": predicting,
    "remove_spillover": plain(si.pp.remove_spillover),
    "spatial_genes": plain(si.tl.spatial_genes),
    "coexpression": plain(si.tl.coexpression),
    "domains": plain(si.tl.domains),
    "split_counts": plain(si.pp.split_counts),
    "scanpy": plain(with_pca),
}


def case(name, path):
    """After a call on 500 cells, which loads and compiles the code."""
    CALLS[name](tissue(500))()
    return watched(CALLS[name](anndata.read_h5ad(path)))


def functions(seeds):
    rows = [
        {"call": name, "cells": n_cells} | isolated(case, name, tissue_file(n_cells))
        for name in chosen(CALLS)
        for n_cells in SIZES
        for _ in seeds
    ]
    report("speed_functions", rows, ["call", "cells"], digits=3)


def command_case(*arguments):
    with threads(1):
        child = subprocess.Popen([sys.executable, "-m", "scimpeller", *arguments, "--overwrite"])
    found = watched(child.wait, psutil.Process(child.pid))
    if child.returncode:
        raise SystemExit("The command failed.")
    return {key: found[key] for key in ("cpu_s", "peak_gb")}


def command_line(seeds):
    """From disk to disk, start-up included."""
    rows, target = [], Path(FOLDER.name, "out.h5ad")
    for n_cells in SIZES:
        source, panel = tissue_file(n_cells), tissue_file(n_cells, n_kept=N_PANEL)
        commands = {
            "impute": ["impute", source, target],
            "smooth": ["impute", source, target, "--smooth"],
            "impute_gaegat": ["impute", source, target, "--method", "gaegat"],
            "remove_spillover": ["impute", source, target, "--remove-spillover"],
            "predict_genes": ["predict-genes", panel, tissue_file(N_REFERENCE), target],
            "fit": ["fit", source, target.with_suffix(".safetensors")],
        }
        for name in chosen(commands):
            rows += [{"call": name, "cells": n_cells} | command_case(*commands[name]) for _ in seeds]
    report("speed_command_line", rows, ["call", "cells"], digits=3)


def write_bins(path, n_tiles):
    """Tiles of one Slide-seq puck, each with its own random tenth of the molecules."""
    puck, rng, tiles = load("slideseq_ovary"), np.random.default_rng(0), []
    for _ in range(n_tiles):
        counts = puck.X.astype(np.float32)
        counts.data = rng.binomial(puck.X.data.astype(int), 0.1).astype(np.float32)
        counts.eliminate_zeros()
        tiles.append(anndata.AnnData(counts, var=puck.var[[]], obsm={"spatial": puck.obsm["spatial"]}))
    side_by_side(tiles).write_h5ad(path)


def on_bins(function, n_tiles, n_threads):
    path = Path(FOLDER.name, "bins.h5ad")
    isolated(write_bins, path, n_tiles)
    found = isolated(function, path, n_threads=n_threads)
    return {"tiles": n_tiles} | found


def bins_case(path):
    for method in (with_pca, si.tl.impute):
        method(tissue(500))
    adata = anndata.read_h5ad(path)
    genes = list(adata.var_names[np.argsort(-totals(adata.X, 0))[[5, 500]]])
    ours, theirs = watched(partial(si.tl.impute, adata, genes=genes)), timed(with_pca, adata)[1]
    return {"stored counts": adata.X.nnz, **ours, "scanpy, cpu_s": theirs, "times scanpy's": ours["cpu_s"] / theirs}


def bins(seeds):
    report("speed_bins", [on_bins(bins_case, 15, 1) for _ in seeds], ["tiles"], digits=3)


def million_bins_case(path):
    si.tl.impute(tissue(500))
    adata = anndata.read_h5ad(path)
    found = watched(partial(si.tl.impute, adata, lazy=True))
    return found | {
        "one gene, wall_s": watched(adata.layers["imputed"][:, totals(adata.X, 0).argmax()].compute)["wall_s"]
    }


def million_bins(seeds):
    """On two threads."""
    report("speed_million_bins", [on_bins(million_bins_case, 75, 2) for _ in seeds], ["tiles"], digits=3)


def million_predicted(panel_path, reference_path):
    panel, reference = anndata.read_h5ad(panel_path), anndata.read_h5ad(reference_path)
    return watched(lambda: si.tl.predict_genes(panel, reference=reference, genes=reference.var_names[-10:]))


def million(seeds):
    """On two threads. The panel and its reference share genes' names and no biology, which does not change the work."""
    rows = []
    for name in chosen(["impute", "lazy", "remove_spillover", "predict_genes"]):
        if name == "predict_genes":
            arguments = million_predicted, tissue_file(10**6, 300, 200, 10), tissue_file(100_000, 20_000, 2000, 20)
        else:
            arguments = case, name, tissue_file(10**6)
        rows += [{"call": name} | isolated(*arguments, n_threads=2) for _ in seeds]
    report("speed_million", rows, ["call"], digits=3)


def two_calls():
    return {when: timed(si.tl.impute, tissue(500))[1] for when in ("first call, s", "second call, s")}


def first_call(seeds):
    rows = []
    for _ in seeds:
        with TemporaryDirectory() as empty, patch.dict(os.environ, NUMBA_CACHE_DIR=empty):
            rows += [{"session": name} | isolated(two_calls) for name in ("first after installing", "later")]
    report("speed_first_call", rows, ["session"], digits=2)


def recall(seeds):
    """The share of the 15 nearest that the approximate search finds, in points without any clusters to help it."""
    rows = []
    for n_cells in (*SIZES, 10**6):
        points = np.random.default_rng(0).normal(size=(n_cells, 20)) / np.arange(1, 21) ** 0.7
        adata = anndata.AnnData(obs={"number": np.arange(n_cells)}, obsm={"X_pca": points})
        si.pp.gene_graph(adata, use_rep="X_pca")
        exact = NearestNeighbors(n_neighbors=16, algorithm="brute").fit(points).kneighbors_graph(points[:1000])
        rows.append(
            {"cells": n_cells, "found": (adata.obsp["gene_distances"][:1000] > 0).multiply(exact).sum() / 15_000}
        )
    report("speed_recall", rows, ["cells"], digits=2)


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
                "a million cells, s": watched(partial(si.tl.impute, large, device=where))["wall_s"],
            }
        )
    report("speed_device", rows, ["device"], digits=3)


if __name__ == "__main__":
    studies = [magic, functions, command_line, bins, first_call, recall, million, million_bins, device]
    command(__doc__, studies, repeats=1)
