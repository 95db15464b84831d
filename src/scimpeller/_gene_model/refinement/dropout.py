"""How far to trust an entry's own value in data without counts."""

import numpy as np

_UNITS = 2.0 ** np.arange(-2, 18)


def weights_without_counts(observed: np.ndarray, expected: np.ndarray, kept: float) -> np.ndarray:
    """The refinement's own weight for each row (gene), when a random share `kept` of the entries is `observed`.

    A value is taken as Poisson events times a unit, with the unit that explains the gene's number of zeros. What
    varies beyond that sampling noise is biology, and a cell keeps it.
    """
    expected = expected / kept
    detected = (observed > 0).sum(1) / kept
    would_detect = np.stack([-np.expm1(-expected / np.float32(unit)).sum(1) for unit in _UNITS], axis=1)
    log_unit = [np.interp(-found, -curve, np.log(_UNITS)) for found, curve in zip(detected, would_detect)]
    # Without zeros the unit is only bounded; the smallest value seen bounds it too.
    smallest = np.where(observed > 0, observed, np.inf).min(1)
    unit = np.where(detected < 0.95 * (expected > 0).sum(1), np.exp(log_unit), np.minimum(smallest, 1))
    squares = np.square(observed, dtype=float).sum(1) / kept - 2 * (observed * expected).sum(1) / kept
    signal = np.maximum(np.square(expected, dtype=float).sum(1), 1e-30)
    return np.clip((squares + signal - unit * expected.sum(1)) / signal / unit, 0, 1e3)
