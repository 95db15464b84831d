"""What the benchmarks share: the public data, the command line, and tables of results."""

import argparse
import contextlib
import io
import logging
import os
import time
import warnings
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import scanpy as sc
from scipy import sparse

import scimpeller as si

RESULTS = Path(__file__).resolve().parent / "results"
warnings.simplefilter("ignore")
logging.disable(logging.WARNING)
_only = set()


def load(name):
    folder = os.environ.get("SCIMPELLER_DATA")
    found = sorted(Path(folder).rglob(f"{name}.h5ad")) if folder else []
    if not found:
        raise SystemExit(f"Set SCIMPELLER_DATA to a folder with {name}.h5ad. docs/benchmarks.md says how to make it.")
    return anndata.read_h5ad(found[0])


def section_key(adata):
    return "section" if "section" in adata.obs else None


def imputed(adata, **options):
    """A copy imputed with the defaults, on one thread, and with its sections if it has any."""
    return si.tl.impute(adata, copy=True, **{"library_key": section_key(adata), "n_jobs": 1} | options)


def logged(adata, target_sum=None):
    """A copy, normalised and logged."""
    adata = adata.copy()
    adata.X = adata.X.astype(np.float32)
    sc.pp.normalize_total(adata, target_sum=target_sum)
    sc.pp.log1p(adata)
    return adata


def totals(matrix, axis=1):
    return np.asarray(matrix.sum(axis)).ravel()


def timed(function, *arguments, **options):
    """A call's result, and its CPU seconds."""
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def silence():
    return contextlib.redirect_stdout(io.StringIO())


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


def report(name, rows, by, digits=4):
    """Print the means over seeds, and store them in results/NAME.csv. With --only, the file's other rows stay."""
    table, path = pd.DataFrame(rows), RESULTS / f"{name}.csv"
    groups = table.groupby(by, sort=False)
    table = groups.mean().assign(repeats=groups.size()).reset_index()
    show(name, table, digits=digits)
    if _only and path.exists():
        table = pd.concat([pd.read_csv(path), table]).drop_duplicates(by, keep="last")
    table.to_csv(path, index=False, float_format=f"%.{digits}g")


def chosen(names, on_request=()):
    """Those of `names` that --only lists. If it lists none of them, all but those that run `on_request`."""
    return [name for name in names if name in _only] or [name for name in names if name not in on_request]


def command(description, studies, repeats):
    """Run the studies that are named on the command line, or all of them. Each takes the seeds to use."""
    names = {study.__name__: study for study in studies}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=", ".join(names))
    parser.add_argument("--repeats", type=int, default=repeats)
    parser.add_argument("--only", nargs="+", default=[], metavar="NAME", help="data sets or methods to limit it to")
    arguments = parser.parse_args()
    if unknown := set(arguments.studies) - set(names):
        parser.error(f"unknown studies: {', '.join(unknown)}")
    _only.update(arguments.only)
    for name in arguments.studies or names:
        names[name](range(arguments.repeats))
