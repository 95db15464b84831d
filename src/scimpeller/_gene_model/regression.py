"""The gene head: a Poisson regression of every gene on the embedding, with an intercept for each batch.

With the intercepts profiled out, a gene's coefficients b minimise
sum over batches of N * log(sum_i depth_i * exp(b . z_i)) - b . (sum_i y_i z_i) + b . precision * b / 2,
for its counts y and their total N in the batch.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scimpeller._features.folds import HeldOutCounts
from scimpeller._graphs.partition import stratify
from scimpeller._runtime.jit import kernel
from scimpeller._runtime.workers import run, spans

_STRATA = 96
_MAX_STEPS = 25
_MAX_MOVE = 3.0  # of any stratum's log rate in one step
_TOLERANCE = 3.0  # a gene has settled when a step gains less than half of this, in nats
# A pass works on about this many rows x genes, but on at least so many sampled rows, or so many genes with all rows.
_ENTRIES = 10_000_000
_LEAST_ROWS = 4000
_LEAST_EXACT_GENES = 100


@dataclass(frozen=True)
class RowSample:
    """Rows that stand for all (fold, cell) pairs, in strata of one batch and like embedding."""

    rows: np.ndarray  # rows x (directions + 1); the last column is log depth
    cells: np.ndarray
    bounds: np.ndarray  # of the strata, in `rows`
    batch_bounds: np.ndarray  # of the batches, in the strata
    means: np.ndarray  # strata x directions
    moments: np.ndarray  # strata x directions^2


def fit_regression(
    folds: HeldOutCounts,
    set_aside: HeldOutCounts,
    embedding: np.ndarray,
    missing: sparse.csc_array,
    genes: np.ndarray,
    precision: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients of `genes` from the folds, and from those with the molecules `set_aside`.

    `embedding` has a view for each fold and then one for the rest. Every gene is fitted against a sample of the rows;
    then those that the sample serves worst, strong genes with large coefficients, against all of them.
    """
    n_views, n_cells, n_dims = embedding.shape
    rows, cells = embedding.reshape(-1, n_dims), np.tile(np.arange(n_cells), n_views)
    depth, batch = np.concatenate([folds.depth.ravel(), set_aside.depth.ravel()]), folds.batch[cells]
    stratum = np.where(depth > 0, stratify(rows, batch, _STRATA, 16, rng, np.ones(len(rows))), -1)
    sums, totals = folds.sums(embedding[:-1])[genes], folds.totals[:, genes]
    coefficients = np.zeros(sums.shape, dtype=np.float32)

    def improve(chosen: np.ndarray, used: slice, max_rows: int) -> None:
        table = sample_rows(
            rows[used], depth[used], cells[used], batch[used], stratum[used], folds.n_batches, max_rows, rng
        )

        def on_panel(span: slice) -> None:
            panel = chosen[span]
            gaps = missing[:, genes[panel]].toarray() > 0 if missing.nnz else None
            coefficients[panel] = regress(
                table, sums[panel], totals[:, panel], precision[panel], coefficients[panel], gaps
            )

        run(on_panel, spans(len(chosen), 64 if len(chosen) > 128 else 32))

    by_level, fold_rows = np.argsort(totals.sum(0)), slice(len(rows) - n_cells)
    n_sampled = max(_ENTRIES // len(genes), _LEAST_ROWS)
    improve(by_level, fold_rows, n_sampled)
    worst = np.argsort(-totals.sum(0) * np.square(coefficients).sum(1) ** 2)
    worst = worst[: max(_ENTRIES // len(rows), _LEAST_EXACT_GENES) if len(rows) > n_sampled else 0]
    improve(worst, fold_rows, len(rows))
    from_folds = coefficients.copy()
    sums += set_aside.sums(embedding[-1:])[genes]
    totals += set_aside.totals[:, genes]
    improve(by_level[~np.isin(by_level, worst)], slice(None), n_sampled)
    improve(worst, slice(None), len(rows))
    return from_folds, coefficients


def sample_rows(
    embedding: np.ndarray,
    depth: np.ndarray,
    cells: np.ndarray,
    batch: np.ndarray,
    stratum: np.ndarray,
    n_batches: int,
    max_rows: int,
    rng: np.random.Generator,
) -> RowSample:
    """At most about `max_rows` rows. Small strata stay whole; the others keep their depth and mean exactly."""
    order = np.argsort(stratum, kind="stable")[(stratum < 0).sum() :]
    groups = np.split(order, np.flatnonzero(np.diff(stratum[order])) + 1)

    def summarise(group: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        points, weight = embedding[group], depth[group] / depth[group].sum()
        mean, moment = weight @ points, (points.T * weight) @ points
        chosen = rng.permutation(len(group))[: max(-(-len(group) * max_rows // len(depth)), 32)]
        points, weight = points[chosen], weight[chosen] / weight[chosen].sum()
        shifted = np.column_stack([points + (mean - weight @ points), np.log(weight * depth[group].sum())])
        return shifted, cells[group[chosen]], mean, moment.ravel()

    rows, kept, means, moments = zip(*run(summarise, groups, rng.spawn(len(groups))))
    return RowSample(
        np.concatenate(rows, dtype=np.float32),
        np.concatenate(kept),
        np.cumsum([0, *map(len, rows)]),
        np.searchsorted([batch[group[0]] for group in groups], np.arange(n_batches + 1)),
        np.array(means, dtype=np.float32),
        np.array(moments, dtype=np.float32),
    )


def regress(
    table: RowSample,
    sums: np.ndarray,
    totals: np.ndarray,
    precision: np.ndarray,
    start: np.ndarray,
    missing: np.ndarray | None = None,
) -> np.ndarray:
    """Genes x directions coefficients that maximise the posterior, by damped Newton steps from `start`.

    `sums` is the embedding summed over each gene's molecules, `totals` (batches x genes) their number, `precision`
    the prior's diagonal and `missing` (cells x genes) what was not measured. Intercepts are profiled out.
    """
    best, step = start.astype(float), np.zeros(start.shape)
    lowest, active = np.full(len(best), np.inf), np.arange(len(best))
    for _ in range(_MAX_STEPS):
        trial = best[active] + step[active]
        unseen = None if missing is None else missing[np.ix_(table.cells, active)]
        loss, gradient, hessian = _expand(table, trial, totals[:, active], unseen)
        loss += (trial * (precision[active] * trial / 2 - sums[active])).sum(1)
        gradient += precision[active] * trial - sums[active]
        slack = 1e-6 * totals[:, active].sum(0)  # the precision of float32 sums
        better = loss <= lowest[active] + slack
        step[active[~better]] /= 3
        moved = active[better]
        best[moved], lowest[moved] = trial[better], loss[better]
        newton = -gradient.T.astype(np.float32, order="C")
        _solve(hessian, precision[active].T.astype(np.float32, order="C"), newton)
        newton = newton.T[better].astype(float)
        move = np.abs(newton @ table.means.T).max(1)
        step[moved] = newton / np.maximum(move / _MAX_MOVE, 1)[:, None]
        settled = (-(newton * gradient[better]).sum(1) < _TOLERANCE + slack[better]) & (move < 1)
        best[moved[settled]] += step[moved[settled]]
        active = np.setdiff1d(active, moved[settled])
        if not len(active):
            break
    return best.astype(np.float32)


def _expand(
    table: RowSample, coefficients: np.ndarray, totals: np.ndarray, missing: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The log normaliser times the molecules, its gradient, and its Hessian as the strata's masses give it."""
    n_genes, n_dims = coefficients.shape
    with np.errstate(over="ignore", invalid="ignore"):
        rates = table.rows @ np.vstack([coefficients.T, np.ones(n_genes)]).astype(np.float32)
        np.exp(rates, out=rates)
        if missing is not None:
            rates[missing] = 0
        mass = np.zeros((len(table.means), n_genes), dtype=np.float32)
        _sum_strata(rates, table.bounds, mass)
        loss, gradient = np.zeros(n_genes), np.zeros((n_genes, n_dims))
        hessian = np.zeros((n_dims, n_dims, n_genes), dtype=np.float32)
        for total, first, last in zip(totals, table.batch_bounds, table.batch_bounds[1:]):
            rows, whole = slice(table.bounds[first], table.bounds[last]), mass[first:last].sum(0, dtype=float) + 1e-30
            loss += total * np.log(whole)
            gradient += (table.rows[rows].T @ rates[rows])[:-1].T * (total / whole)[:, None]
            mass[first:last] /= whole
            centre = table.means[first:last].T @ mass[first:last]
            mass[first:last] *= total
            hessian -= centre[:, None] * (centre * total.astype(np.float32))
        hessian += (table.moments.T @ mass).reshape(hessian.shape)
    return loss, gradient, hessian


@kernel
def _sum_strata(rates: np.ndarray, bounds: np.ndarray, mass: np.ndarray) -> None:
    for stratum in range(len(mass)):
        for row in range(bounds[stratum], bounds[stratum + 1]):
            for gene in range(rates.shape[1]):
                mass[stratum, gene] += rates[row, gene]


@kernel
def _solve(matrix: np.ndarray, ridge: np.ndarray, vector: np.ndarray) -> None:
    """Solve `(matrix + diag(ridge)) x = vector` in place, with genes last: one elimination, vectorised over genes."""
    n_dims, n_genes = vector.shape
    for k in range(n_dims):
        for g in range(n_genes):
            matrix[k, k, g] = max(matrix[k, k, g], np.float32(0)) + ridge[k, g]
        for i in range(k + 1, n_dims):
            for g in range(n_genes):
                matrix[i, k, g] = matrix[k, i, g] / matrix[k, k, g]
                vector[i, g] -= matrix[i, k, g] * vector[k, g]
            for j in range(i, n_dims):
                target, factor, source = matrix[i, j], matrix[i, k], matrix[k, j]
                for g in range(n_genes):
                    target[g] -= factor[g] * source[g]
    for k in range(n_dims - 1, -1, -1):
        for j in range(k + 1, n_dims):
            for g in range(n_genes):
                vector[k, g] -= matrix[k, j, g] * vector[j, g]
        for g in range(n_genes):
            vector[k, g] /= matrix[k, k, g]
