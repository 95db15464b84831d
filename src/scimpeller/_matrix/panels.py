"""The genes that joined panels share."""

import numpy as np
from scipy import sparse

from scimpeller._matrix.blocks import Counts
from scimpeller._matrix.operations import unmeasured

MIN_CELLS = 10
MIN_GENES = 3
# Cells that lack more than this share of the genes are taken for a panel, if they all lack the same ones.
_PANEL_GAP = 0.1


def common_genes(counts: Counts, n_missing: np.ndarray) -> np.ndarray:
    """Whether every panel measured a gene. Stray NaN here and there does not exclude one."""
    missing = n_missing / counts.n_cells
    if not missing.any():
        return np.ones(counts.n_genes, dtype=bool)
    least = np.sort(missing)[MIN_GENES - 1]
    common = (missing <= 2 * least + 0.05) & (missing <= 0.4)
    # A panel of few cells hardly shows in those shares. Its cells are the ones that lack most.
    tie_breaker = 1 + 1e-3 * np.random.default_rng(0).random(counts.n_genes)
    while common.sum() >= MIN_GENES:
        n_lacking = np.concatenate(list(counts.by_cells(_count_missing, common * tie_breaker)))
        worst = np.sort(np.argsort(-n_lacking)[:MIN_CELLS])
        off_panel = common & (unmeasured(counts.rows(worst)).sum(0) == len(worst))
        if off_panel.sum() <= _PANEL_GAP * common.sum():
            return common
        common &= ~off_panel
    raise ValueError(
        f"Fewer than {MIN_GENES} genes are measured in all panels, so nothing links them (NaN means not measured). "
        "Impute them separately, or use zeros for genes that were measured and not detected."
    )


def measures_just(counts: Counts, common: np.ndarray, n_missing: np.ndarray) -> np.ndarray:
    """Whether each cell measured all `common` genes and no others."""
    if not n_missing.any():
        return np.ones(counts.n_cells, dtype=bool)
    return np.concatenate(list(counts.by_cells(_count_missing, np.where(common, -1.0, 1.0)))) == (~common).sum()


def _count_missing(block: sparse.csc_array, cells: slice, weights: np.ndarray) -> np.ndarray:
    return unmeasured(block) @ weights
