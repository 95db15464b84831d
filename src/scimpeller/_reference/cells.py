"""What the reference says of each of the panel's cells: how well it covers the cell, and the cell's type."""

import numpy as np
from scipy import optimize, special
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold

from scimpeller._graphs.neighbors import unit_rows
from scimpeller._reference.alignment import Alignment, nearest_reference_cells
from scimpeller._reference.inputs import Panel
from scimpeller._runtime.products import product
from scimpeller._runtime.workers import spans

# A cell is not covered if its match is below this part of the upper quartile's, or below this at all. A cell far
# from the mean has a high cosine by that alone; so it is enough to be a little below, with so many times the median
# cell's squared distance left over.
_PART_OF_USUAL = 0.7
_LEAST_MATCH = 0.3
_A_LITTLE_BELOW = 0.88
_MUCH_LEFT_OVER = 2.0
_INVERSE_PENALTY = 0.03  # of the logistic regression, on features of about unit variance
_FOLDS = 3
_BLOCK = 2**16  # cells at a time


def reference_match(panel: Panel, alignment: Alignment, silent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's match, and whether the reference lacks cells like it.

    The match is the cosine between a cell and the mean of its nearest reference cells, in the aligned genes. It is
    averaged with that of like cells, since it is a type that the reference lacks, and one cell's is noisy. The
    features marked `silent` were measured in the reference and never seen, so whatever a cell has of them is unmatched.
    """
    columns = panel.n_shared + np.flatnonzero(silent)
    unseen = panel.features[:, columns] / panel.features[:, -2:-1]
    unseen = (unseen - unseen.mean(0)) / np.sqrt((unseen.std(0) + 1e-9) * alignment.typical_sd)

    def compare(rows: slice) -> np.ndarray:
        shared = alignment.aligned(panel.shared_roots(rows))
        nearest = product(nearest_reference_cells(shared, alignment.reference), alignment.reference)
        squared_length = np.square(shared).sum(1) + np.square(unseen[rows]).sum(1) + 1e-12
        cosine = (np.einsum("ij,ij->i", shared, unit_rows(nearest)) / np.sqrt(squared_length)).clip(0, 1)
        return np.column_stack([cosine, squared_length * (1 - cosine**2)])

    match, left_over = (panel.graphs[0] @ np.concatenate([compare(rows) for rows in spans(len(unseen), _BLOCK)])).T
    usual = np.quantile(match, 0.75)
    stands_out = (match < _A_LITTLE_BELOW * usual) & (left_over > _MUCH_LEFT_OVER * np.median(left_over))
    return match, stands_out | (match < max(_PART_OF_USUAL * usual, _LEAST_MATCH))


def label_probabilities(panel: Panel, alignment: Alignment, labels: np.ndarray) -> np.ndarray:
    """Cells x labels, from the reference cells' `labels`, numbered from 0 with -1 for none.

    They are raised to the power that best predicts the labels of reference cells that were left out.
    """
    known, n_labels = labels >= 0, labels.max() + 1
    reference, weight, labels = alignment.reference[known], np.sqrt(alignment.popularity[known]), labels[known]
    left_out = np.empty((len(labels), n_labels))
    for train, test in KFold(_FOLDS, shuffle=True, random_state=0).split(reference):
        left_out[test] = _Classifier(reference[train], labels[train], weight[train], n_labels)(reference[test])

    def loss(power: float) -> float:
        return -weight @ np.log(_sharpened(left_out, power)[np.arange(len(labels)), labels])

    power = optimize.minimize_scalar(loss, bounds=(0.3, 4)).x
    classify, blocks = _Classifier(reference, labels, weight, n_labels), spans(len(panel.depth), _BLOCK)
    own = np.concatenate([classify(alignment.aligned(panel.shared_roots(rows))) for rows in blocks])
    return _sharpened((own + product(panel.graphs[0], own)) / 2, power).astype(np.float32)


class _Classifier:
    """The mean of a logistic regression and a vote of the nearest reference cells."""

    def __init__(self, reference: np.ndarray, labels: np.ndarray, weight: np.ndarray, n_labels: int) -> None:
        self.reference, self.votes = reference, np.eye(n_labels, dtype=np.float32)[labels]
        self.regression = LogisticRegression(C=_INVERSE_PENALTY, max_iter=500).fit(
            self._scaled(reference), labels, weight
        )

    def __call__(self, cells: np.ndarray) -> np.ndarray:
        both = product(nearest_reference_cells(cells, self.reference), self.votes)
        both[:, self.regression.classes_] += self.regression.predict_proba(self._scaled(cells))
        return both / 2

    @staticmethod
    def _scaled(cells: np.ndarray) -> np.ndarray:
        """A cell's direction says more of its type than its distance from the mean, which differs between platforms."""
        return unit_rows(cells) * np.sqrt(cells.shape[1])


def _sharpened(probabilities: np.ndarray, power: float) -> np.ndarray:
    return special.softmax(power * np.log(probabilities + 1e-4), axis=1)
