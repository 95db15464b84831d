"""Measuring a call's time and memory, in a process of its own, on inputs that are simulated once."""

import multiprocessing
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import anndata
import numpy as np
import psutil

import scimpeller as si

_FOLDER = TemporaryDirectory()


def isolated(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def watched(call, process=None):
    """Seconds, and the peak resident GB of this or another process."""
    process, peak, done = process or psutil.Process(), [0], threading.Event()

    def watch():
        while not done.wait(0.005) and process.is_running():
            peak[0] = max(peak[0], process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    call()
    done.set()
    return time.perf_counter() - start, peak[0] / 1e9


def tissue(n_cells, n_genes=500, depth=300):
    return si.datasets.tissue(n_cells=n_cells, n_genes=n_genes, depth=depth, spillover=0, keep_truth=False)


@cache
def tissue_file(n_cells, n_genes=500, depth=300, copies=1):
    """A process that reads its input has no memory left over from simulating it, which would hide what a call adds."""
    path = Path(_FOLDER.name, f"{n_cells}_{n_genes}_{depth}.h5ad")
    isolated(_write_tissue, path, n_cells, n_genes, depth, copies)
    return path


def _write_tissue(path, n_cells, n_genes, depth, copies):
    """`copies` of one tissue side by side, where simulating billions of entries would take longer than the test."""
    part = tissue(n_cells // copies, n_genes, depth)
    whole = anndata.concat([part] * copies, index_unique="-")
    whole.obsm["spatial"][:, 0] += np.repeat(np.arange(copies), part.n_obs) * 2 * np.ptp(part.obsm["spatial"])
    whole.write_h5ad(path)
