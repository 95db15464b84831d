"""What a method made of genes that have no signal. Each figure is a share of the decoys, and should be near zero."""

import warnings

import numpy as np
import pandas as pd
from scipy import sparse

from scimpeller._graphs.adjacency import transitions

# A decoy that varies by less than this part of its level is flat for any use, whatever it correlates with.
_FLAT = 0.01
_VISIBLE = 0.1


def false_markers(decoys: np.ndarray, groups: np.ndarray) -> float:
    """Called a marker of a group of 20 or more cells by scanpy's Wilcoxon test (adjusted p < 0.05, log2FC > 0.25)."""
    import scanpy as sc

    kept = (groups >= 0) & (np.bincount(groups + 1)[groups + 1] >= 20)
    if len(np.unique(groups[kept])) < 2:
        return np.nan
    obs = pd.DataFrame({"group": pd.Categorical(groups[kept].astype(str))}, index=np.flatnonzero(kept).astype(str))
    table = sc.AnnData(np.log1p(1e4 * decoys[kept]), obs=obs)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about constant genes, which is what a decoy should be
        sc.tl.rank_genes_groups(table, "group", method="wilcoxon")
    calls = sc.get.rank_genes_groups_df(table, None, pval_cutoff=0.05, log2fc_min=0.25)
    return calls["names"].nunique() / decoys.shape[1]


def false_pairs(decoys: np.ndarray, batch: np.ndarray) -> float:
    """Pairs that correlate by more than 0.1 and by more than chance, within batches."""
    unit = _standardised(decoys, batch)
    correlations = (unit.T @ unit)[np.triu_indices(unit.shape[1], 1)]
    return float(np.mean(np.abs(correlations) > max(_VISIBLE, 3 / np.sqrt(len(unit)))))


def false_patterns(decoys: np.ndarray, batch: np.ndarray, spatial: sparse.csr_array) -> float:
    """With a Moran's I above 0.1 and above chance, within batches."""
    unit = _standardised(decoys, batch)
    morans = (unit * (transitions(spatial) @ unit)).sum(0)
    return float(np.mean(morans > max(_VISIBLE, 3 * np.sqrt(2 / max(spatial.nnz, 1)))))


def _standardised(decoys: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """Columns centred within batches and of unit length; zeros for a flat one."""
    centred = decoys - pd.DataFrame(decoys, dtype=float).groupby(batch).transform("mean").to_numpy()
    length = np.linalg.norm(centred, axis=0)
    return centred / np.where(length > _FLAT * np.linalg.norm(decoys, axis=0), length, np.inf)
