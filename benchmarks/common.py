"""What the benchmarks share: the real data, the referee, and Markdown tables."""

import argparse
import logging
import os
import sys
import warnings
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

import scimpeller as si

SHARED = Path(os.environ.get("SCIMPELLER_SHARED", Path(__file__).resolve().parents[2] / "shared"))
sys.path.append(str(SHARED / "referee"))
sys.dont_write_bytecode = True
warnings.simplefilter("ignore")
logging.getLogger("scimpeller").setLevel(logging.WARNING)


def path_of(name):
    found = sorted(SHARED.glob(f"data/*/{name}.h5ad"))
    if not found:
        raise SystemExit(
            f"{name} is not under {SHARED}/data. Set SCIMPELLER_SHARED to the folder with data and referee."
        )
    return found[0]


def load(name):
    return anndata.read_h5ad(path_of(name))


def imputed(adata, **options):
    """A copy imputed with the defaults, and its sections if it has any."""
    if "section" in adata.obs:
        options.setdefault("library_key", "section")
    return si.tl.impute(adata, copy=True, **options)


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def shares(matrix):
    matrix = dense(matrix).astype(np.float32)
    return matrix / np.maximum(matrix.sum(1, keepdims=True), 1e-12)


def show(title, rows, by=None, spread=False, digits=4):
    """Print rows as a Markdown table; with `by`, the mean over the rows that agree in those columns."""
    table = pd.DataFrame(rows)

    def text(value):
        return (
            ""
            if pd.isna(value)
            else f"{float(f'{value:.{digits}g}'):g}"
            if isinstance(value, float | np.floating)
            else str(value)
        )

    if by:
        groups = table.groupby(by, sort=False)
        table = groups.mean().map(text)
        if spread:
            table += groups.std().map(lambda value: "" if pd.isna(value) else f" ± {value:.2g}")
        table = table.reset_index()
    lines = [table.columns, ["---"] * table.shape[1], *table.map(text).to_numpy()]
    print(f"\n### {title}\n", *("| " + " | ".join(line) + " |" for line in lines), sep="\n", flush=True)


def command(description, studies, repeats):
    """Run the studies that are named on the command line, or all of them. Each takes the seeds to use."""
    names = {study.__name__: study for study in studies}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=", ".join(names))
    parser.add_argument("--repeats", type=int, default=repeats)
    arguments = parser.parse_args()
    if unknown := set(arguments.studies) - set(names):
        parser.error(f"unknown studies: {', '.join(unknown)}")
    for name in arguments.studies or names:
        names[name](range(arguments.repeats))
