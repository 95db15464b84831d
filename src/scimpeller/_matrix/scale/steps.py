"""Each cell's step: the value that one count has after normalising. A cell's values are whole multiples of it."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scimpeller._runtime.jit import kernel

# A step that is not clearly wider than the values' error would fit anything.
_LEAST_STEP_IN_ERRORS = 2.6


@dataclass(frozen=True)
class Steps:
    """One entry for each cell."""

    size: np.ndarray  # the smallest value, where no step fits
    least_count: np.ndarray  # of the smallest value; 0 where no step fits
    evidence: np.ndarray  # in nats, against a fit by chance; 0 for a cell with one distinct value

    @property
    def fits(self) -> np.ndarray:
        return self.least_count > 0


def find_steps(indptr: np.ndarray, values: np.ndarray, error: np.ndarray, largest_least_count: int) -> Steps:
    """The largest step of which each of a cell's `values` is a multiple, within its `error`."""
    steps = Steps(*np.zeros((3, len(indptr) - 1)))
    _find_steps(indptr.astype(np.int64), values, error, largest_least_count, *vars(steps).values())
    return steps


def typical_ones(rows: sparse.csr_array) -> np.ndarray:
    """The step of counts that were corrected before normalising: the middle of the cell's commonest small values."""
    steps = np.ones(rows.shape[0])
    for cell, values in enumerate(_positive_values(rows)):
        if len(values):
            near = np.partition(values, len(values) // 3)[len(values) // 3]
            steps[cell] = np.median(values[(values > 0.8 * near) & (values < 1.25 * near)])
    return steps


def faintest_values(rows: sparse.csr_array) -> np.ndarray:
    """The unit of values without counts: what a cell's faintest genes hold, which is about one detection."""
    return np.array([np.partition(v, len(v) // 10)[len(v) // 10] if len(v) else 1 for v in _positive_values(rows)])


def _positive_values(rows: sparse.csr_array) -> list[np.ndarray]:
    return [values[values > 0] for values in np.split(rows.data, rows.indptr[1:-1])]


def equalise_totals(totals: np.ndarray, tolerance: float) -> np.ndarray:
    """`totals`, with those that differ by rounding alone set to one number, so that a flat gene gets one value."""
    order = np.argsort(totals)
    ranked = totals[order]
    starts = np.flatnonzero(np.diff(ranked, prepend=0) > tolerance * ranked)
    sizes = np.diff(starts, append=len(ranked))
    middle = np.repeat(ranked[starts + sizes // 2], sizes)
    equalised = np.empty_like(totals)
    equalised[order] = np.where(np.abs(ranked - middle) <= tolerance * middle, middle, ranked)
    return equalised


@kernel
def _find_steps(
    indptr: np.ndarray,
    values: np.ndarray,
    error: np.ndarray,
    largest_least_count: int,
    size: np.ndarray,
    least_count: np.ndarray,
    evidence: np.ndarray,
) -> None:
    for cell in range(len(size)):
        first, stop = indptr[cell], indptr[cell + 1]
        least, least_error = np.inf, 0.0
        for entry in range(first, stop):
            if values[entry] < least:
                least, least_error = values[entry], error[entry]
        size[cell] = least if least < np.inf else 1.0
        limit = max(least / (largest_least_count + 0.5), _LEAST_STEP_IN_ERRORS * least_error)

        # Each value that is no multiple lowers the step just far enough to become one.
        high, lowered = least + least_error, True
        while lowered and limit <= high < np.inf:
            lowered = False
            for entry in range(first, stop):
                count = max(np.ceil((values[entry] - error[entry]) / high), 1.0)
                if count * high > values[entry] + error[entry]:
                    high, lowered = (values[entry] + error[entry]) / count * (1 - 1e-12), True
        if not limit <= high < np.inf:
            continue

        # Each distinct count could have missed; the largest tells how many steps had their chance.
        least_count[cell] = np.floor(least / high + 0.5)
        low, largest, seen = 0.0, 1.0, 1 << int(least_count[cell]) % 63
        for entry in range(first, stop):
            if 2 * error[entry] < high:
                count = np.floor(values[entry] / high + 0.5)
                low, largest = max(low, (values[entry] - error[entry]) / count), max(largest, count)
                if not seen >> int(count) % 63 & 1:
                    seen |= 1 << int(count) % 63
                    evidence[cell] += np.log(high / (2 * error[entry]))
        size[cell], evidence[cell] = (low + high) / 2, evidence[cell] - np.log(largest)
