"""The covariance of genes' true shares, without what sampling adds to it.

A cell of depth d with counts y has the shares x = y / d and the weight w = d / (d + median depth), since a shallow
cell's shares are mostly noise. With mu the weighted mean of the cell's group, the residuals are z = w (x - mu).
Drawing d molecules adds (diag(x) - mu mu') / d to the shares' covariance, so

    covariance = sum over cells of [z z' - w^2 (diag(x) - mu mu') / d] / sum of w^2
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import sparse

from scimpeller._matrix.data import Data
from scimpeller._matrix.operations import batch_sums, measured, unmeasured, with_data
from scimpeller._questions.p_values import Null
from scimpeller._questions.strata import depth_strata, membership
from scimpeller._runtime.workers import spans

_ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class Covariance:
    """Everything is relative to the genes' means, so a variance is a squared coefficient of variation."""

    estimate: np.ndarray  # genes x genes; zero where no cell measured both
    error: np.ndarray  # its variance; infinite where no cell measured both
    observed: np.ndarray  # each gene's variance, sampling included
    n_cells: float  # how many cells of equal weight would be as precise
    p: np.ndarray  # of each pair's independence, in the order of `np.triu_indices`


@dataclass(frozen=True)
class _Cells:
    depth: np.ndarray
    weight: np.ndarray
    group: np.ndarray
    stratum: np.ndarray


def true_covariance(data: Data, genes: np.ndarray, group: np.ndarray) -> Covariance:
    """The covariance of `genes` about the means of each `group`."""
    depth = data.depth.astype(float)
    weight = depth / (depth + np.median(depth[depth > 0]))
    cells = _Cells(np.where(depth > 0, depth, np.inf), weight, group, depth_strata(group, depth))
    totals, lacking = reduce(np.add, data.counts.by_cells(_group_sums, genes, cells))
    group_weight = np.bincount(group, weight**2)
    known_weight = np.maximum(group_weight[:, None] - lacking, 1e-9)
    means = totals / known_weight
    sums = reduce(_add, data.counts.by_cells(_products, genes, cells, means))

    # The means were fitted to the same cells, which takes up each cell's share of its group's weight.
    free = 1 - weight**2 / np.maximum(group_weight, 1e-30)[group]
    together = _measured_together(sums, cells)
    sizes = np.bincount(cells.stratum)[:, None]
    share_known = 1 - sums["missing"] / sizes
    pair_weight = together * _weighted_outer(share_known, np.bincount(cells.stratum, free * weight**2))
    products = sums["products"].copy()
    if data.has_counts:
        stratum_group = np.zeros(len(sizes), dtype=int)
        stratum_group[cells.stratum] = group
        per_molecule = np.bincount(cells.stratum, free * weight**2 / cells.depth)
        shared = together * _weighted_outer(share_known * means[stratum_group], per_molecule)
        # Genes that count towards depth compete for its molecules. The others share the error of dividing by it.
        counted = data.common[genes].astype(float)
        products += shared * (np.add.outer(counted, counted) - 1)
        products -= np.diag(sums["sampling"])

    variance = together * _weighted_outer(sums["second"], 1 / np.maximum(sizes[:, 0] - 1, 1))
    third = together * _weighted_outer(sums["third"], 1 / sizes[:, 0])
    upper = np.triu_indices(len(genes), 1)
    step = np.maximum(third[upper], 0) / np.maximum(variance[upper], 1e-300)
    p = Null(variance[upper], third[upper], step).two_sided(products[upper])

    level = totals.sum(0) / known_weight.sum(0)
    unit, seen = pair_weight * np.outer(level, level), (variance > 0) & (pair_weight > 1e-6)
    # Genes that vary together have larger products than the null allows for.
    error = np.maximum(variance, sums["squared_products"] - sums["products"] ** 2 / data.n_cells)
    return Covariance(
        estimate=np.divide(products, unit, out=np.zeros_like(unit), where=seen),
        error=np.divide(error, unit**2, out=np.full_like(unit, np.inf), where=seen),
        observed=np.diag(sums["products"]) / np.maximum(np.diag(unit), 1e-300),
        n_cells=float(np.sum(free * weight**2) ** 2 / np.sum(weight**4)),
        p=np.where(seen[upper], p, np.nan),
    )


def _group_sums(block: sparse.csc_array, rows: slice, genes: np.ndarray, cells: _Cells) -> np.ndarray:
    """2 x groups x genes: the sum of w^2 x, and the sum of w^2 over the cells that did not measure the gene."""
    block, squared, n_groups = block[:, genes], cells.weight[rows] ** 2, cells.group.max() + 1
    parts = (measured(block), squared / cells.depth[rows]), (unmeasured(block), squared)
    weighted = [with_data(matrix, matrix.data * factor[matrix.indices]) for matrix, factor in parts]
    return np.array([batch_sums(matrix, cells.group[rows], n_groups) for matrix in weighted])


def _products(
    block: sparse.csc_array, rows: slice, genes: np.ndarray, cells: _Cells, means: np.ndarray
) -> dict[str, np.ndarray]:
    """The sums over one block's cells, from a few dense rows at a time."""
    by_rows, strata = block[:, genes].tocsr(), membership(cells.stratum).tocsc()[:, rows]
    group_weight = np.maximum(np.bincount(cells.group, cells.weight**2), 1e-30)

    def sums(part: slice) -> dict[str, np.ndarray]:
        weight, depth, group = (array[rows][part] for array in (cells.weight, cells.depth, cells.group))
        shares = by_rows[part].toarray() / depth[:, None].astype(np.float32)
        missing = np.isnan(shares)
        shares[missing] = 0
        residuals = (shares - means.astype(np.float32)[group]) * weight[:, None].astype(np.float32)
        residuals[missing] = 0
        squares = residuals**2
        found = {
            "products": residuals.T @ residuals,
            "squared_products": (scaled := squares * _LIFT).T @ scaled / np.float64(_LIFT) ** 2,
            "second": strata[:, part] @ squares,
            "third": strata[:, part] @ (squares * residuals),
            "missing": strata[:, part] @ missing,
            "sampling": ((1 - weight**2 / group_weight[group]) * weight**2 / depth).astype(np.float32) @ shares,
        }
        if missing.any():
            gaps = missing * weight[:, None].astype(np.float32)
            found["both_missing"] = gaps.T @ gaps
        return {name: array.astype(float, copy=False) for name, array in found.items()}

    return reduce(_add, map(sums, spans(block.shape[0], _ROWS_AT_ONCE)))


_LIFT = np.float32(2**30)  # fourth powers of small shares would fall below float32


def _add(total: dict[str, np.ndarray], more: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return total | {name: total.get(name, 0) + array for name, array in more.items()}


def _weighted_outer(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The sum over rows of weight * row row'."""
    return (values.T * weights) @ values


def _measured_together(sums: dict[str, np.ndarray], cells: _Cells) -> np.ndarray | float:
    """The weight of the cells that measured both genes, over what it would be with gaps at random in each stratum."""
    if "both_missing" not in sums:
        return 1.0
    total, lacking = np.sum(cells.weight**2), np.diag(sums["both_missing"])
    both = total - np.add.outer(lacking, lacking) + sums["both_missing"]
    share_known = 1 - sums["missing"] / np.bincount(cells.stratum)[:, None]
    at_random = _weighted_outer(share_known, np.bincount(cells.stratum, cells.weight**2))
    return np.where(both > 1e-5 * total, both, 0) / np.maximum(at_random, 1e-30)
