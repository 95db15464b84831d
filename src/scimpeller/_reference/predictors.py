"""Four ways to predict a gene's root share in the panel's cells. No one of them wins on every pair of data sets."""

import numpy as np

from scimpeller._reference.alignment import align
from scimpeller._reference.inputs import Panel, ReferenceGenes
from scimpeller._reference.linear import Ridge, correlations, log_normalised, without_depth
from scimpeller._runtime.products import product

NAMES = ("ridge", "non_negative", "neighbors", "panel_genes")
# For features of about unit variance. Heavy, because the reference is another study.
_PENALTY = 0.4
# A gene is predicted only if the shared genes explain it in the reference with this z-score. Less will do for one
# that is known to vary with the cells' state.
_LEAST_Z = 2.3
_LEAST_Z_IF_FOLLOWING = 1.0
# A ratio to the shared genes levels off at one over this, or a few cells that show little else would decide a fit.
_LEVELLING = 4


class Predictors:
    """Fitted for a `sample` of the panel's cells and the reference's `shared` genes; then asked for any genes."""

    def __init__(self, panel: Panel, sample: np.ndarray, shared: ReferenceGenes) -> None:
        self.alignment = align(panel.shared_roots(sample), shared.counts)
        self.features, self.depth = panel.features[sample], panel.depth[sample]
        self.shared_total = np.maximum(shared.imputed.sum(1), 1e-9)
        self.observed_total = shared.observed.sum(1)
        self.in_reference = Ridge(self.alignment.reference, np.sqrt(self.alignment.popularity), _PENALTY)
        self._sd = self.features[:, :-2].std(0) + 1e-4
        self.in_panel = Ridge(self.features[:, :-2] / self._sd, np.ones(len(sample)), _PENALTY)

    def roots(self, genes: ReferenceGenes) -> np.ndarray:
        """Reference cells x genes: the square root of each count over the cell's shared ones, levelling off."""
        return np.sqrt(genes.counts / (self.shared_total[:, None] + _LEVELLING * genes.counts))

    def coefficients(self, genes: ReferenceGenes) -> np.ndarray:
        """Predictors x the panel's features x genes.

        The first two are regressions in the reference. The mean of the nearest reference cells, and the mean of the
        three, are carried over to all of the panel's genes, which brings in those that the reference lacks.
        """
        roots = self.roots(genes)
        ridge, non_negative = (self._from_reference(*self.in_reference.fit(roots, sign)) for sign in (False, True))
        nearest = product(self.alignment.neighbors, roots) * self.features[:, -2:-1]
        neighbors = self._from_panel(*self.in_panel.fit(nearest))
        together = self.features @ ((ridge + non_negative + neighbors) / 3)
        return np.stack([ridge, non_negative, neighbors, self._from_panel(*self.in_panel.fit(together, True))])

    def nearest_shares(self, genes: ReferenceGenes) -> np.ndarray:
        """Sampled cells x genes: the nearest reference cells' counts, over their shared ones, times the cell's own."""
        neighbors = self.alignment.neighbors
        ratios = product(neighbors, genes.imputed) / (neighbors @ self.shared_total)[:, None]
        return ratios * np.square(self.features[:, -2:-1])

    def explained(self, genes: ReferenceGenes) -> tuple[np.ndarray, np.ndarray]:
        """How well the other reference cells predict a cell's count, and whether its share is beyond chance."""
        predicted = self.in_reference.left_out(self.roots(genes))
        fit = correlations(predicted, log_normalised(genes.observed, self.shared_total))
        expected = np.outer(genes.total, genes.observed.sum(0) / genes.total.sum())
        residuals = (genes.observed - expected) / np.sqrt(expected + np.square(expected) + 1e-9)
        z_scores = self._z_scores(residuals.clip(max=np.sqrt(len(residuals))))
        return fit, z_scores > np.where(genes.follows, _LEAST_Z_IF_FOLLOWING, _LEAST_Z)

    def covaries(self, genes: ReferenceGenes) -> np.ndarray:
        """Whether counts that are not normalised depend on the shared genes, as shares do even after a shuffle."""
        return self._z_scores(without_depth(np.sqrt(genes.observed), self.observed_total)) > _LEAST_Z

    def _z_scores(self, values: np.ndarray) -> np.ndarray:
        """By chance, a correlation with predictions from the other cells has a variance of 2 / cells."""
        return correlations(values, self.in_reference.left_out(values)) * np.sqrt(len(values) / 2)

    def _from_reference(self, slopes: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
        """From a root share among the shared genes to one of the whole panel."""
        coefficients = np.zeros((self.features.shape[1], slopes.shape[1]), dtype=np.float32)
        coefficients[: len(slopes)] = slopes * self.alignment.scale[:, None]
        coefficients[-2] = intercepts - self.alignment.mean @ coefficients[: len(slopes)]
        return coefficients

    def _from_panel(self, slopes: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
        return np.vstack([slopes / self._sd[:, None], np.zeros_like(intercepts), intercepts])
