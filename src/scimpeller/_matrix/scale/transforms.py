"""The scale of a matrix: what lies behind its values, and what was done to them."""

from dataclasses import dataclass

import numpy as np

LARGEST_LOG = 40.0  # e to this power is more than any expression value, and still fits float32
_KINDS = {
    "counts": "counts",
    "fractional": "fractional counts",
    "reads": "reads without UMIs",
    "continuous": "values without counts",
}


@dataclass(frozen=True)
class Transform:
    """A square root, or `log1p` once for each of `log_bases`, which are the bases' natural logs."""

    log_bases: tuple[float, ...] = ()
    sqrt: bool = False

    @property
    def is_linear(self) -> bool:
        return not self.log_bases and not self.sqrt

    def describe(self) -> list[str]:
        bases = ["e" if base == 1 else f"{np.exp(base):.4g}" for base in self.log_bases]
        return ["square roots"] if self.sqrt else [f"log1p in base {base}" for base in bases]

    def undo(self, values: np.ndarray) -> np.ndarray:
        """The linear values, in float64. One that is too large to be a log becomes infinite."""
        linear = values.astype(float)
        for base in reversed(self.log_bases):
            linear *= base
            linear[linear > LARGEST_LOG] = np.inf
            np.expm1(linear, out=linear)
        return np.square(linear) if self.sqrt else linear

    def apply(self, linear: np.ndarray) -> np.ndarray:
        """Transform in place."""
        for base in self.log_bases:
            np.log1p(linear, out=linear)
            linear /= base
        return np.sqrt(linear, out=linear) if self.sqrt else linear

    def stretch(self, linear: np.ndarray) -> np.ndarray | float:
        """How far a linear value moves for each unit that the transformed one does."""
        if self.sqrt:
            return 2 * np.sqrt(np.maximum(linear, 1e-30))
        if not self.log_bases:
            return 1.0
        first, *later = self.log_bases
        stretch = first * (1 + linear)
        return stretch * Transform(tuple(later)).stretch(np.log1p(linear) / first) if later else stretch


LINEAR, SQRT = Transform(), Transform(sqrt=True)
LOG, LOG2, LOG10 = (Transform((float(np.log(base)),)) for base in (np.e, 2, 10))
# What a user can pass as `scale`.
STATED = {
    "counts": LINEAR,
    "reads": LINEAR,
    "linear": LINEAR,
    "log1p": LOG,
    "log2": LOG2,
    "log10": LOG10,
    "sqrt": SQRT,
}


@dataclass(frozen=True)
class Scale:
    """A value is `transform(count * step)`, with a step for each cell if `normalised`, up to the two errors."""

    kind: str = "counts"  # one of _KINDS
    normalised: bool = False
    transform: Transform = LINEAR
    absolute_error: float = 0.0
    relative_error: float = 1e-5  # float32, after a few operations or a text file

    def describe(self) -> str:
        kind = f"normalised {_KINDS[self.kind]}" if self.normalised else _KINDS[self.kind]
        return ", ".join([kind, *self.transform.describe()])

    def linear(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The linear values, and how far off each may be."""
        linear = self.transform.undo(values)
        return linear, (self.absolute_error + self.relative_error * values) * self.transform.stretch(linear)
