"""Weighted ridge regression of many genes on one set of features, with free or non-negative slopes."""

from functools import cached_property

import numpy as np

_NON_NEGATIVE_STEPS = 60


class Ridge:
    """Minimises the weighted mean of (y - a - x . b)^2, plus `penalty` * |b|^2. Targets are cells x genes."""

    def __init__(self, features: np.ndarray, weight: np.ndarray, penalty: float) -> None:
        self.weight = (weight / weight.sum()).astype(np.float32)
        self.mean = self.weight @ features
        self.centred = features - self.mean
        covariance = (self.centred.T * self.weight) @ self.centred + penalty * np.eye(len(self.mean))
        variances, axes = np.linalg.eigh(covariance)
        self._inverse = ((axes / variances) @ axes.T).astype(np.float32)
        self._step = np.float32(1 / variances[-1])
        self._descend = (np.eye(len(self.mean)) - covariance * self._step).astype(np.float32)

    def fit(self, targets: np.ndarray, non_negative: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The features x genes slopes, and the intercepts."""
        mean = self.weight @ targets
        cross = self.centred.T @ ((targets - mean) * self.weight[:, None])
        slopes = self._inverse @ cross
        if non_negative:  # projected gradient steps with Nesterov's momentum
            slopes = ahead = np.maximum(slopes, 0)
            for step in range(_NON_NEGATIVE_STEPS):
                before, slopes = slopes, np.maximum(self._descend @ ahead + self._step * cross, 0)
                ahead = slopes + np.float32(step / (step + 3)) * (slopes - before)
        return slopes, mean - self.mean @ slopes

    def left_out(self, targets: np.ndarray) -> np.ndarray:
        """Each cell's centred prediction from the other cells: (fitted - h * y) / (1 - h) for its leverage h."""
        fitted, leverage = self.centred @ self.fit(targets)[0], self._leverage[:, None]
        return (fitted - leverage * (targets - self.weight @ targets)) / (1 - leverage)

    @cached_property
    def _leverage(self) -> np.ndarray:
        return self.weight * np.einsum("ij,ij->i", self.centred @ self._inverse, self.centred)


def correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of each pair of columns; 0 where one is constant."""
    first, second = first - first.mean(0), second - second.mean(0)
    lengths = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    return np.einsum("ij,ij->j", first, second) / np.maximum(lengths, 1e-20)


def without_depth(values: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Cells x genes `values`, less their cubic trend with log depth."""
    log_depth = np.log1p(depth)
    trend = np.linalg.qr(np.vander(log_depth - log_depth.mean(), 4))[0].astype(np.float32)
    return values - trend @ (trend.T @ values)


def log_normalised(counts: np.ndarray, depth: np.ndarray) -> np.ndarray:
    return np.log1p(counts * (np.median(depth) / np.maximum(depth, 1)).astype(np.float32)[:, None])
