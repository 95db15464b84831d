"""What depth and group predict of a gene: a straight line within each stratum of like depth."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scimpeller._matrix.operations import batch_sums, drop_unmeasured, measured, unmeasured, with_data
from scimpeller._questions.strata import membership
from scimpeller._runtime.jit import kernel
from scimpeller._runtime.products import plain


@dataclass(frozen=True)
class DepthTrend:
    stratum: np.ndarray
    sizes: np.ndarray  # of the strata
    position: np.ndarray  # each cell's covariate, with mean 0 and sum of squares 1 (or 0) in its stratum

    @classmethod
    def of(cls, stratum: np.ndarray, covariate: np.ndarray) -> "DepthTrend":
        sizes = np.bincount(stratum)
        centred = covariate - (np.bincount(stratum, covariate) / sizes)[stratum]
        length = np.sqrt(np.bincount(stratum, centred**2))[stratum]
        position = np.divide(centred, length, out=np.zeros(len(stratum)), where=length > 1e-6 * covariate.max())
        return cls(stratum, sizes, position.astype(np.float32))

    def residuals(self, values: sparse.csc_array) -> np.ndarray:
        """Cells x genes, dense: the values less their least-squares lines, and zero where they were not measured."""
        known, missing = measured(values), unmeasured(values)
        n = np.maximum(self.sizes[:, None] - self._sums(missing, 0), 1)
        centre = -self._sums(missing, 1) / n
        spread = np.bincount(self.stratum, self.position**2)[:, None] - self._sums(missing, 2) - n * centre**2
        total = self._sums(known, 0)
        slope = np.where(spread > 1e-4, self._sums(known, 1) - centre * total, 0) / np.maximum(spread, 1e-4)
        intercept = total / n - slope * centre
        out = np.empty(values.shape, dtype=np.float32)
        lines = (np.ascontiguousarray(part, dtype=np.float32) for part in (intercept, slope))
        _subtract_lines(*plain(known), self.stratum, self.position, *lines, out)
        return drop_unmeasured(out, values)

    def basis(self) -> sparse.csr_array:
        """Orthonormal rows over the cells that span the lines: each stratum's level, and then each one's slope."""
        strata = membership(self.stratum)
        rows = self.sizes[self.stratum] ** -0.5, self.position
        return sparse.vstack([with_data(strata, row[strata.indices]) for row in rows], format="csr", dtype=np.float32)

    def power_sums(self, residuals: np.ndarray) -> np.ndarray:
        """3 x strata x genes: the sums of the residuals' second, third and fourth powers."""
        sums = np.zeros((3, len(self.sizes), residuals.shape[1]))
        _add_powers(residuals, self.stratum, sums[0], sums[1], sums[2])
        return sums

    def _sums(self, matrix: sparse.csc_array, power: int) -> np.ndarray:
        """Strata x genes: the sums of value * position^power."""
        weighted = with_data(matrix, matrix.data * self.position.take(matrix.indices) ** power) if power else matrix
        return batch_sums(weighted, self.stratum, len(self.sizes))


@kernel
def _subtract_lines(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    stratum: np.ndarray,
    position: np.ndarray,
    intercept: np.ndarray,
    slope: np.ndarray,
    out: np.ndarray,
) -> None:
    for cell in range(len(out)):
        row, level, rise, at = out[cell], intercept[stratum[cell]], slope[stratum[cell]], position[cell]
        for gene in range(len(row)):
            row[gene] = -level[gene] - rise[gene] * at
    for gene in range(out.shape[1]):
        for entry in range(np.uint64(indptr[gene]), np.uint64(indptr[gene + 1])):
            out[np.uint32(indices[entry]), gene] += data[entry]


@kernel
def _add_powers(
    residuals: np.ndarray, stratum: np.ndarray, second: np.ndarray, third: np.ndarray, fourth: np.ndarray
) -> None:
    for cell in range(len(residuals)):
        row, squares, cubes, fourths = (
            residuals[cell],
            second[stratum[cell]],
            third[stratum[cell]],
            fourth[stratum[cell]],
        )
        for gene in range(len(row)):
            value = np.float64(row[gene])
            square = value * value
            squares[gene] += square
            cubes[gene] += square * value
            fourths[gene] += square * square
