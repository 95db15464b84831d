"""Check the summary's "times deeper" against real deeper data: `python depth.py DEEP.h5ad [DEEP.h5ad ...]`.

Each file holds raw UMI counts in X. A tenth of its molecules is kept for judging. A small fraction of the rest plays
the experiment, and is imputed. Larger fractions play the same experiment sequenced more deeply, and are not imputed.
The real figure is the depth at which those predict the judging molecules as well as the imputed layer does.
"""

import argparse
import logging
from pathlib import Path

import anndata
import numpy as np
from scipy import sparse

import scimpeller as si
from scimpeller._gene_model.equivalent_depth import MOST_TIMES_DEEPER

FRACTIONS = (1 / 64, 1 / 16, 1 / 4)
BLENDS = np.array([0.01, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97])


def thinned(counts, fraction, rng):
    part = counts.copy()
    part.data = rng.binomial(counts.data, fraction)
    part.eliminate_zeros()
    return part


def shares_at(matrix, judged):
    """The share of its cell that `matrix` gives to each entry of `judged`."""
    totals = np.asarray(matrix.sum(1)).ravel()
    return np.asarray(matrix[judged.row, judged.col]).ravel() / np.maximum(totals, 1e-12)[judged.row]


def bits_of_counts(counts, judged):
    """The mean log2 likelihood of the judging molecules, after the best blend of each cell with the average one."""
    own, average = shares_at(counts, judged), (counts.sum(0) / counts.sum())[judged.col]
    return max(np.average(np.log2(part * own + (1 - part) * average), weights=judged.data) for part in BLENDS)


def depth(adata, fraction, seed):
    """The molecules a cell, the summary's scores, and the real figure, which is infinite if the data is too shallow."""
    rng, counts = np.random.default_rng(seed), sparse.csr_array(adata.X).astype(np.int64)
    judged = thinned(counts, 0.1, rng)
    rest = counts - judged
    shallow = thinned(rest, fraction, rng)
    obsm = {key: adata.obsm[key] for key in ("spatial",) if key in adata.obsm}
    experiment = anndata.AnnData(sparse.csr_matrix(shallow), obs=adata.obs, obsm=obsm)
    si.tl.impute(experiment, library_key="section" if "section" in adata.obs else None, rng=seed)

    # Neither side can say anything of a cell or a gene without a single molecule.
    judged = sparse.coo_array(judged * (shallow.sum(1) > 0)[:, None] * (shallow.sum(0) > 0))
    judged.eliminate_zeros()
    imputed = np.average(np.log2(shares_at(experiment.layers["imputed"], judged)), weights=judged.data)
    times = 2 ** np.arange(0, np.log2(1 / fraction) + 0.01, 0.5)
    more = [thinned(rest - shallow, min((k - 1) * fraction / (1 - fraction), 1), rng) for k in times]
    curve = [bits_of_counts(shallow + extra, judged) for extra in more]
    real = np.exp(np.interp(imputed, curve, np.log(times), right=np.inf))
    return np.median(shallow.sum(1)), experiment.uns["imputed"]["scores"], real


def text(times, most):
    if times is None:
        return "not measured"
    return f"{times:.1f}" if np.isfinite(times) else f"over {most:.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.getLogger("scimpeller").setLevel(logging.ERROR)
    print("| Data | Thinned to | Molecules a cell | Stated | Real |\n| --- | --- | --- | --- | --- |")
    for path in arguments.files:
        adata = anndata.read_h5ad(path)
        for fraction in FRACTIONS:
            molecules, scores, real = depth(adata, fraction, arguments.seed)
            stated, real = text(scores.get("times_deeper"), MOST_TIMES_DEEPER), text(real, 1 / fraction)
            print(f"| {path.stem} | 1/{1 / fraction:.0f} | {molecules:,.0f} | {stated} | {real} |", flush=True)


if __name__ == "__main__":
    main()
