"""Telling the scale of values that are not whole, from a sample of cells. Each reading needs evidence of its own."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from scimpeller._matrix.operations import with_data
from scimpeller._matrix.scale.steps import find_steps, typical_ones
from scimpeller._matrix.scale.transforms import LARGEST_LOG, LINEAR, LOG, LOG2, LOG10, SQRT, Scale, Transform

# The plainest first: the squares of multiples of a step are multiples of a step too.
_USUAL = (LINEAR, LOG, LOG2, LOG10, SQRT, Transform(LOG.log_bases * 2), Transform(LOG2.log_bases * 2))
# float32, and float16 or four significant digits.
_RELATIVE_ERRORS = (Scale.relative_error, 1e-3)
# Under a wrong transform next to no cell fits; under the right one, all that have a count of one.
_LEAST_FITTING = 0.3
# Beyond this relative error, one transform can pass for another. Logs to one decimal have 0.05. Linear values
# can have more, until rounding wipes out the counts of one.
_COARSEST = {False: 0.02, True: 0.2}
# No log of an expression value is larger.
LARGEST_LOGGED_VALUE = 25
_HOW_TO_STATE = "state what they are with scale='counts', 'linear', 'log1p', 'log2', 'log10' or 'sqrt'."


def recognise(sample: sparse.csr_array, stated: Transform | None, hinted: Transform | None) -> Scale:
    """The scale of a `sample` without NaN. The `hinted` transform counts only where the values cannot tell."""
    transforms = [*dict.fromkeys([*_USUAL, hinted or LINEAR])] if stated is None else [stated]
    if scale := _whole_counts(sample, transforms if stated else [*transforms, _solve_base(sample)]):
        linear, error = scale.linear(sample.data)
        if stated is None and np.median(error / linear) > _COARSEST[scale.transform.is_linear]:
            raise ValueError(f"The values are rounded too coarsely to tell the counts behind them; {_HOW_TO_STATE}")
        return scale

    transforms = [transform for transform in transforms if np.isfinite(transform.undo(sample.data.max(keepdims=True)))]
    if not transforms:
        raise ValueError(f"A value of {sample.data.max():.4g} is too large for the stated scale.")
    if stated is None:
        _refuse_processed(sample)
    if scale := _fractional_counts(sample, transforms, normalised=False):
        return scale
    if stated is None:
        refuse_changed_counts(sample)
    with_one_total = [transform for transform in transforms if _has_one_total(sample, transform)][:1]
    if scale := _fractional_counts(sample, with_one_total or transforms, normalised=True):
        return scale
    if with_one_total:
        return Scale("continuous", True, with_one_total[0])
    if stated is None and sample.data.max() > LARGEST_LOGGED_VALUE:
        return Scale("continuous")
    if transform := stated or hinted:
        return Scale("continuous", False, transform)
    raise ValueError(f"No counts can be seen behind the values, and they may or may not be logged; {_HOW_TO_STATE}")


def _whole_counts(sample: sparse.csr_array, transforms: list[Transform]) -> Scale | None:
    """The scale under which the values are whole, or in each cell multiples of the smallest."""
    rounding = _rounding_error(sample.data)
    for relative_error in _RELATIVE_ERRORS:
        scales = [Scale("counts", True, transform, rounding, relative_error) for transform in transforms]
        for scale in scales:
            linear, error = scale.linear(sample.data)
            if linear.min() < 1.5 and is_whole(linear, error).all() and np.median(error) < 0.1:
                return replace(scale, normalised=False)
        fitting = np.array([_share_fitting(sample, scale) for scale in scales])
        if fitting.max() > _LEAST_FITTING:
            return scales[np.argmax(fitting > fitting.max() - 0.02)]
    return None


def is_whole(linear: np.ndarray, error: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # an infinite value is not
        return np.abs(linear - np.maximum(linear.round(), 1)) < error


def _share_fitting(sample: sparse.csr_array, scale: Scale) -> float:
    """Among the cells that could tell."""
    steps = find_steps(sample.indptr, *scale.linear(sample.data), largest_least_count=1)
    n_fitting = (steps.evidence > 0).sum()
    return float(n_fitting / max(n_fitting + (~steps.fits).sum(), 1))


def _fractional_counts(sample: sparse.csr_array, transforms: list[Transform], normalised: bool) -> Scale | None:
    """The scale under which values gather at one and at two, with a gap between, as corrected counts do."""
    best, most = None, np.intp(0)
    for transform in transforms:
        linear = transform.undo(sample.data)
        if normalised:
            linear /= np.repeat(typical_ones(with_data(sample, linear)), np.diff(sample.indptr))
        below, ones, gap, twos = (np.count_nonzero(np.abs(linear - middle) < 0.1) for middle in (0.62, 0.93, 1.3, 1.93))
        # Whole counts under another transform can land near one and two. They repeat exactly, as corrected ones do not.
        not_whole = linear[(linear > 0.75) & (linear < 1.83) & (np.abs(linear - 1) > 0.02)]
        repeats = np.unique(not_whole.round(4), return_counts=True)[1].max(initial=0)
        gap = max(gap, repeats)
        if min(ones, twos) > 2 * gap + 3 * np.sqrt(gap) + 5 and ones > below and twos > most:
            best, most = Scale("fractional", normalised, transform), twos
    return best


def _refuse_processed(sample: sparse.csr_array) -> None:
    n_cells, n_genes = sample.shape
    if sample.nnz > 0.995 * n_cells * len(np.unique(sample.indices)):
        raise ValueError("The values are not counts and hold no zeros, so they look already imputed or smoothed.")
    frequent = sample[:, np.bincount(sample.indices, minlength=n_genes) > 0.2 * n_cells]
    if frequent.shape[1] >= 5 and np.quantile(np.abs(frequent.toarray().std(0) - 1), 0.8) < 0.15:
        raise ValueError("Every gene has a variance near one, so the values were scaled.")


def refuse_changed_counts(sample: sparse.csr_array, above: float = 0) -> None:
    """Whatever is done to a cell's counts as a whole, its genes with one molecule still share one value.

    Only cells in which that value is `above` this count.
    """
    starts, sizes = sample.indptr[:-1], np.diff(sample.indptr)
    smallest = np.minimum.reduceat(sample.data, starts)
    n_repeats = np.add.reduceat(sample.data == np.repeat(smallest, sizes), starts)
    if np.mean((n_repeats >= np.maximum(0.05 * sizes, 2)) & (smallest > above)) > 0.3:
        raise ValueError(
            "Within a cell the values repeat as counts do, but they were changed in a way that cannot be undone, "
            f"such as coarse rounding or normalising after a log. If they were only rounded, {_HOW_TO_STATE}"
        )


def _has_one_total(sample: sparse.csr_array, transform: Transform) -> bool:
    totals = with_data(sample, transform.undo(sample.data)).sum(1)
    return bool(totals.std() < 0.002 * totals.mean())


def _rounding_error(values: np.ndarray) -> float:
    """Half the last decimal place, if the values were rounded to a few."""
    for decimals in range(7):
        scaled = values.astype(float) * 10**decimals
        if (np.abs(scaled - scaled.round()) <= 1.5e-7 * scaled).all() and scaled.min() < 1e6:
            return 0.5 * 10.0**-decimals
    return 0.0


def _solve_base(sample: sparse.csr_array) -> Transform:
    """The log in which most cells' two smallest values are counts of one and two, found by bisection."""
    smallest = [np.unique(row)[:2] for row in np.split(sample.data.astype(float), sample.indptr[1:-1])]
    pairs = [pair for pair in smallest if len(pair) == 2 and pair[1] < 1.9995 * pair[0]]
    if not pairs:
        return LINEAR
    one, two = np.transpose(pairs)
    low, high = np.zeros(len(pairs)), LARGEST_LOG / two
    for _ in range(50):
        middle = (low + high) / 2
        too_large = np.expm1(middle * two) > 2 * np.expm1(middle * one)
        low, high = np.where(too_large, low, middle), np.where(too_large, middle, high)
    return Transform((float(np.median(high)),))
