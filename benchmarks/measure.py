"""Measuring a call's time and memory, in a process of its own, on inputs that are simulated once."""

import multiprocessing
import os
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import anndata
import numpy as np
import psutil

import scimpeller as si

FOLDER = TemporaryDirectory()


def threads(number):
    """Processes that start within this have so many threads."""
    return patch.dict(os.environ, {f"{name}_NUM_THREADS": str(number) for name in ("OMP", "MKL", "OPENBLAS", "NUMBA")})


def isolated(function, *arguments, n_threads=1):
    with threads(n_threads), ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def watched(call, process=None):
    """The seconds of a call, and the resident GB of this or another process: at the peak, and what was added."""
    process, done = process or psutil.Process(), threading.Event()
    memory = [process.memory_info().rss]

    def watch():
        while not done.wait(0.01):
            try:
                memory.append(process.memory_info().rss)
            except psutil.NoSuchProcess:
                return

    threading.Thread(target=watch, daemon=True).start()
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    call()
    done.set()
    seconds = {"cpu_s": sum(os.times()[:4]) - cpu, "wall_s": time.perf_counter() - wall}
    return seconds | {"peak_gb": max(memory) / 1e9, "added_gb": (max(memory) - memory[0]) / 1e9}


def tissue(n_cells, n_genes=500, depth=300):
    return si.datasets.tissue(n_cells=n_cells, n_genes=n_genes, depth=depth, spillover=0.15, keep_truth=False)


@cache
def tissue_file(n_cells, n_genes=500, depth=300, copies=1, n_kept=None):
    """A process that reads its input has no memory left over from simulating it, which would hide what a call adds."""
    path = Path(FOLDER.name, f"{n_cells}_{n_genes}_{depth}_{n_kept}.h5ad")
    isolated(_write_tissue, path, n_cells, n_genes, depth, copies, n_kept)
    return path


def side_by_side(parts):
    whole = anndata.concat(parts, index_unique="-")
    place = np.column_stack(np.divmod(np.repeat(np.arange(len(parts)), parts[0].n_obs), round(len(parts) ** 0.5)))
    whole.obsm["spatial"] = whole.obsm["spatial"] + place * 1.05 * np.ptp(parts[0].obsm["spatial"], axis=0)
    return whole


def _write_tissue(path, n_cells, n_genes, depth, copies, n_kept):
    """`copies` of one tissue, where simulating billions of entries would take longer than the test."""
    side_by_side([tissue(n_cells // copies, n_genes, depth)[:, :n_kept]] * copies).write_h5ad(path)
