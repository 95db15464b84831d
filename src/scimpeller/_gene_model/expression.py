"""Expected expression: the shares, normalised to each cell's total."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scimpeller._gene_model.pool import ShareSums, pool_factors
from scimpeller._gene_model.shares import Shares
from scimpeller._gene_model.uncertainty import ErrorModel
from scimpeller._matrix.blocks import gene_panels
from scimpeller._matrix.data import Data
from scimpeller._matrix.operations import drop_unmeasured, measured, unmeasured
from scimpeller._runtime.workers import spans


@dataclass(frozen=True)
class Expression:
    """On the input's scale, before any log or root. Genes can be asked for in any groups, and give the same."""

    shares: Shares
    scales: np.ndarray  # cells x 2: from shares to values, for flat genes and for those with signal
    errors: ErrorModel | None = None

    def of_genes(self, counts: sparse.csc_array, genes: np.ndarray) -> list[np.ndarray]:
        """Cells x genes means, and with an error model their SDs, from all cells' `counts` of `genes`."""
        mean, *evidence = self.shares.of_genes(counts, genes, with_evidence=self.errors is not None)
        relative_sd = None if self.errors is None else self.errors.relative_sd(self.shares, genes, mean, *evidence)
        varies = self.shares.varies[genes]
        kinds = np.array([~varies, varies], dtype=np.float32)
        for part in spans(len(mean), 4096):
            mean[part] *= self.scales[part] @ kinds
        return [mean] if relative_sd is None else [mean, mean * relative_sd]


def normalise(shares: Shares, data: Data, reliability: float, errors: ErrorModel | None) -> Expression:
    """One pass over the genes with signal, after which any gene can be predicted alone."""
    light = np.flatnonzero(shares.varies & shares.light)
    signal, panels = (
        shares.summed_rates(light, np.ones(len(light))),
        gene_panels(np.flatnonzero(shares.varies & ~shares.light), data.n_cells),
    )
    for part in data.counts.by_genes(_measured_sum, panels, shares):
        signal += part
    flat, own = np.hstack(
        list(data.counts.by_cells(_sparse_sums, shares.levels * ~shares.varies, shares.own_part, data.batch))
    )
    signal += own / np.maximum(shares.depth, 1e-9)
    signal_factor, pool_factor = pool_factors(ShareSums(signal, flat, data.measures_common), reliability)
    scales = np.column_stack([pool_factor, signal_factor]) * (data.total * data.step)[:, None]
    return Expression(shares, scales.astype(np.float32), errors)


def _measured_sum(counts: sparse.csc_array, genes: np.ndarray, shares: Shares) -> np.ndarray:
    return drop_unmeasured(shares.of_genes(counts, genes)[0], counts) @ np.ones(len(genes), np.float32)


def _sparse_sums(
    block: sparse.csc_array, cells: slice, flat: np.ndarray, own_part: np.ndarray, batch: np.ndarray
) -> np.ndarray:
    """2 x cells: the batches x genes `flat` shares summed over the measured genes, and the counts by `own_part`."""
    missing = (unmeasured(block) @ flat.T)[np.arange(block.shape[0]), batch[cells]]
    return np.array([np.maximum(flat.sum(1)[batch[cells]] - missing, 0), measured(block) @ own_part])
