"""From values on any usual scale back to counts of molecules. What cannot be undone is refused, never guessed."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from scimpeller._matrix.blocks import Counts
from scimpeller._matrix.operations import measured, with_data
from scimpeller._matrix.scale.reads import Amplification, find_amplification, molecules_behind
from scimpeller._matrix.scale.recognition import LARGEST_LOGGED_VALUE, is_whole, recognise, refuse_changed_counts
from scimpeller._matrix.scale.steps import Steps, equalise_totals, faintest_values, find_steps, typical_ones
from scimpeller._matrix.scale.transforms import LINEAR, STATED, Scale, Transform

_SAMPLE_CELLS = 300
# A cell without a count of one is still recovered, if its smallest count is at most this.
_LARGEST_LEAST_COUNT = 64
# In nats: a step with this much evidence fits by chance in about one cell of a hundred.
_CONVINCING = 5.0
# Cells without a step are accepted only if they have the others' total, and only up to this share.
_MOST_WITHOUT_STEP = 0.02
# log2 of a million.
_LARGEST_WHOLE_LOG = 20
# What values lose on average in becoming whole: by rounding, and by cutting the decimals off.
_LOSSES = (0.0, 0.499)
# Their error is a half. Short of that, so that not all whole numbers are rounded multiples of 1.5; and beyond it,
# for values that lay just on the edge.
_STRICT, _LENIENT = 0.4995, 0.51


def recover_counts(
    counts: Counts, whole_cells: np.ndarray, stated: str | None, hinted: Transform | None, keep_reads: bool
) -> tuple[Scale, np.ndarray]:
    """Turn the values into counts in place. Returns their scale, and each cell's linear value of one count.

    `whole_cells` marks the cells that hold only whole numbers, and `stated` is the user's word for the scale.
    """
    scale, step = Scale("counts" if whole_cells.all() else "fractional"), np.ones(counts.n_cells)
    if stated == "counts":
        return scale, step

    transform = None if stated is None else STATED[stated]
    if not whole_cells.all() or transform not in (None, LINEAR):
        scale = _recognise(counts, whole_cells, transform, hinted)
        step = _undo_transform(counts, scale)
    if scale.kind == "counts":
        sample = _sample(counts, everywhere := np.ones(counts.n_cells, dtype=bool))
        if (multiple := _undo_whole_multiples(counts, sample)) is not None:
            scale, step = replace(scale, normalised=True, absolute_error=0.5), step * multiple
    reads = None if scale.kind == "continuous" or keep_reads else find_amplification(counts, stated == "reads")
    mostly_reads = reads is not None and reads.cells.mean() > 0.1
    if stated is None and scale.kind == "counts":
        sample = sample if multiple is None else _sample(counts, everywhere)
        _refuse_whole_logs(sample, lacks_ones=mostly_reads)
        if mostly_reads:
            refuse_changed_counts(sample, above=1)
    if reads is not None:
        scale, step = replace(scale, kind="reads"), step * counts.rewrite(partial(_undo_amplification, model=reads))[0]
    if scale.normalised:
        totals = _totals(counts)
        step = equalise_totals(step * totals, _total_tolerance(scale)) / totals
    return scale, step


def _sample(counts: Counts, eligible: np.ndarray) -> sparse.csr_array:
    cells = np.flatnonzero(eligible)
    return measured(counts.rows(cells[:: len(cells) // _SAMPLE_CELLS + 1])).tocsr()


def _totals(counts: Counts) -> np.ndarray:
    return np.concatenate(list(counts.by_cells(lambda block, cells: measured(block) @ np.ones(block.shape[1]))))


def _total_tolerance(scale: Scale) -> float:
    """How far the totals of cells that were normalised alike can be apart."""
    return min(20 * scale.relative_error + 2 * scale.absolute_error, 0.02)


def _recognise(counts: Counts, whole_cells: np.ndarray, stated: Transform | None, hinted: Transform | None) -> Scale:
    sample = _sample(counts, ~whole_cells | whole_cells.all())
    if stated is None and whole_cells.mean() > 0.5 and np.mean(sample.data == sample.data.round()) > 0.2:
        return Scale("fractional")  # counts with a few fractions, which may be too few to judge by
    return recognise(sample, stated, hinted)


def _undo_transform(counts: Counts, scale: Scale) -> np.ndarray:
    """Each cell's step. Every cell must bear out the scale that the sample showed."""
    step, fits, is_finite = counts.rewrite(partial(_to_counts, scale=scale))
    foreign = ~is_finite
    if scale.normalised:
        totals = step * _totals(counts)
        has_usual_total = np.abs(totals / np.median(totals) - 1) <= _total_tolerance(scale)
        foreign |= ~fits & (~has_usual_total | ((~fits).mean() > _MOST_WITHOUT_STEP))
        if scale.kind == "continuous" or (scale.kind == "fractional" and has_usual_total.mean() > 0.5):
            foreign |= np.abs(totals / np.median(totals) - 1) > 0.1
    else:
        foreign |= ~fits
    if foreign.any():
        raise ValueError(
            f"Most cells hold {scale.describe()}, but {foreign.sum():,} of {len(foreign):,} do not: objects on "
            "different scales were joined, or values were changed."
        )
    return step


def _to_counts(rows: sparse.csr_array, cells: slice, scale: Scale) -> tuple[np.ndarray, ...]:
    """The counts, and for each cell its step, whether it fits the scale, and whether its values can be logs."""
    linear, error = scale.linear(rows.data)
    too_large = np.isinf(linear)
    linear[too_large], error[too_large] = np.nan, np.nan
    is_known, step = ~np.isnan(linear), np.ones(rows.shape[0])

    def in_any_entry(flags: np.ndarray) -> np.ndarray:
        return np.logical_or.reduceat(flags, rows.indptr[:-1])

    if scale.kind == "counts" and scale.normalised:
        steps = find_steps(rows.indptr, linear, error, _LARGEST_LEAST_COUNT)
        step, fits = steps.size, (steps.least_count == 1) | (steps.evidence > _CONVINCING)
    elif scale.kind == "counts":
        fits = ~in_any_entry(is_known & ~is_whole(linear, error))
    else:
        fits = ~_holds_other_scale(rows, scale)
        if scale.kind == "continuous":
            step = faintest_values(with_data(rows, linear))
        elif scale.normalised:
            step = typical_ones(with_data(rows, linear))
    counts = linear / np.repeat(step, np.diff(rows.indptr))
    return np.maximum(counts.round(), 1) if scale.kind == "counts" else counts, step, fits, ~in_any_entry(too_large)


def _holds_other_scale(rows: sparse.csr_array, scale: Scale) -> np.ndarray:
    """Among values that are not whole counts: cells of counts among logs, and cells of logs among linear values."""
    starts, sizes = rows.indptr[:-1], np.diff(rows.indptr)
    smallest, largest = np.fmin.reduceat(rows.data, starts), np.fmax.reduceat(rows.data, starts)
    if not scale.transform.is_linear:
        return (largest > 3) & ~np.logical_or.reduceat(rows.data % 1 > 0, starts)
    n_repeats = np.add.reduceat(rows.data == np.repeat(smallest, sizes), starts)
    holds_ones = (n_repeats >= np.maximum(0.3 * sizes, 10)) & (largest > smallest)
    return holds_ones & (smallest % 1 > 0) & (largest < LARGEST_LOGGED_VALUE) & (not scale.normalised)


def _undo_whole_multiples(counts: Counts, sample: sparse.csr_array) -> np.ndarray | None:
    """Each cell's step, if the whole numbers are counts times a factor, as they are or rounded to whole ones again."""
    if np.mean(_common_divisors(sample) > 1) > 0.9:
        return counts.rewrite(_divide_exactly)[0]
    convinced = [np.mean(_rounded_steps(sample, loss, _STRICT).evidence > _CONVINCING) for loss in _LOSSES]
    if max(convinced) > 0.1:
        return counts.rewrite(partial(_divide_rounded, loss=_LOSSES[np.argmax(convinced)]))[0]
    return None


def _common_divisors(rows: sparse.csr_array) -> np.ndarray:
    return np.gcd.reduceat(np.nan_to_num(rows.data).astype(np.int64), rows.indptr[:-1])


def _divide_exactly(rows: sparse.csr_array, cells: slice) -> tuple[np.ndarray, np.ndarray]:
    step = _common_divisors(rows).astype(float)
    return rows.data / np.repeat(step, np.diff(rows.indptr)), step


def _rounded_steps(rows: sparse.csr_array, loss: float, error: float) -> Steps:
    return find_steps(rows.indptr, rows.data.astype(float) + loss, error + 1e-7 * rows.data.astype(float), 4)


def _divide_rounded(rows: sparse.csr_array, cells: slice, loss: float) -> tuple[np.ndarray, np.ndarray]:
    """A cell so deep that its step is about 1 or less keeps its values."""
    strict, lenient = (_rounded_steps(rows, loss, error) for error in (_STRICT, _LENIENT))
    step = np.where(strict.evidence > 0, strict.size, 1)
    step = np.where(lenient.fits & (lenient.size > np.maximum(2.1, 1.2 * step)), lenient.size, step)
    sizes = np.diff(rows.indptr)
    counts = (rows.data + np.repeat(loss * (step > 1), sizes)) / np.repeat(step, sizes)
    return np.maximum(counts.round(), 1), step


def _refuse_whole_logs(sample: sparse.csr_array, lacks_ones: bool) -> None:
    """Logs that were rounded to whole numbers have no high values, and lack ones or vary less than counts can."""
    if sample.data.max() > _LARGEST_WHOLE_LOG:
        return
    strong = sample[:, sample.mean(0) > 2].toarray()
    if lacks_ones or (strong.shape[1] >= 5 and 0 < np.median(strong.var(0) / strong.mean(0)) < 0.4):
        raise ValueError(
            "The values are whole, but small and too alike for counts, as logs are after rounding. If they are "
            "counts, pass scale='counts'."
        )


def _undo_amplification(rows: sparse.csr_array, cells: slice, model: Amplification) -> tuple[np.ndarray, np.ndarray]:
    """The molecules, and the step with which each cell keeps its total of reads."""
    molecules = molecules_behind(rows, cells, model)
    reads, total = (np.add.reduceat(np.nan_to_num(x), rows.indptr[:-1], dtype=float) for x in (rows.data, molecules))
    return molecules, reads / total
