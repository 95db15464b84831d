"""The object that `tl.predict_genes` returns: its matrix, its annotations and its summary."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scimpeller import __version__
from scimpeller._anndata import keys
from scimpeller._anndata.layers import make_layers
from scimpeller._anndata.reading import Reading
from scimpeller._anndata.record import writable
from scimpeller._anndata.results import for_all_cells
from scimpeller._anndata.values import Values
from scimpeller._matrix.blocks import gene_panels
from scimpeller._matrix.scale.transforms import Transform
from scimpeller._pipeline.outcome import Estimate
from scimpeller._pipeline.predict_genes import Prediction
from scimpeller._reference.predictors import NAMES
from scimpeller._runtime.messages import logger
from scimpeller._runtime.workers import run

# Below this part of what the panel's own cells tell, a reference is taken to be of another tissue.
_LEAST_TRANSFER = 0.3
# So many left-out genes are kept to be drawn, from the best to the worst.
_EXAMPLES = 4


def predicted_matrix(
    values: Values,
    expression: Estimate,
    prediction: Prediction,
    measured_at: np.ndarray,
    predicted_at: np.ndarray,
    lazy: bool,
) -> Any:
    """Cells x genes. A gene is the panel's column `measured_at`, or else the prediction's `predicted_at`, or zeros."""
    n_cells, is_measured = values.other_values.shape[0], measured_at >= 0
    columns = partial(_predicted_columns, prediction, values.cells, n_cells, values.scale.transform)
    panels = gene_panels(np.flatnonzero(~is_measured), n_cells)
    measured = make_layers(values, expression, 1, measured_at[is_measured], lazy) if is_measured.any() else []
    if lazy:
        import dask.array as da
        from dask import delayed

        shared, meta = delayed(columns, traverse=False), np.empty((0, 0), np.float32)
        chunks = [da.from_delayed(shared(predicted_at[panel]), (n_cells, len(panel)), meta=meta) for panel in panels]
        order = np.argsort(np.argsort(~is_measured, kind="stable"))
        return da.concatenate([*measured, *chunks], axis=1)[:, order]
    matrix = np.empty((n_cells, len(is_measured)), dtype=np.float32)
    if measured:
        matrix[:, is_measured] = measured.pop()

    def fill(panel: np.ndarray) -> None:
        matrix[:, panel] = columns(predicted_at[panel])

    run(fill, panels)
    return matrix


def _predicted_columns(
    prediction: Prediction, cells: np.ndarray, n_cells: int, transform: Transform, genes: np.ndarray
) -> np.ndarray:
    columns = np.zeros((n_cells, len(genes)), dtype=np.float32)
    columns[np.ix_(cells, genes >= 0)] = transform.apply(prediction.of_genes(genes[genes >= 0]))
    return columns


def add_labels(result: AnnData, cells: np.ndarray, probabilities: np.ndarray, names: pd.Index) -> None:
    """An empty cell gets no label."""
    codes = for_all_cells(probabilities.argmax(1) + 1, cells, result.n_obs) - 1
    probabilities = for_all_cells(probabilities, cells, result.n_obs)
    result.obs[keys.PREDICTED_LABEL] = pd.Categorical.from_codes(codes, names)
    result.obs[keys.LABEL_PROBABILITY] = probabilities.max(1)
    # An array, in the order of the label's categories: a column name with a slash could not be stored.
    result.obsm[keys.LABEL_PROBABILITIES] = probabilities


def prediction_record(
    panel: Reading, reference: Reading, prediction: Prediction, positions: np.ndarray, params: dict[str, Any]
) -> dict[str, Any]:
    validation, blend, values = prediction.model.validation, prediction.model.blend, panel.values
    names = np.asarray(values.source.var.index[values.genes[prediction.shared]], dtype=object)
    shown = np.argsort(-validation.r)[np.linspace(0, 0.75 * (len(names) - 1), _EXAMPLES).astype(int)]
    params = params | {name: getattr(panel, name) for name in ("spatial_key", "library_key", "batch_key")}
    record = {
        keys.WRITER: __version__,
        "params": params,
        "input": {"scale": values.scale.describe(), "reference_scale": reference.values.scale.describe()},
        "blend": {
            "weights": dict(zip(NAMES, map(float, blend.weights))),
            "smoothing": dict(zip(("alike", "nearby"), map(float, blend.smoothing))),
        },
        "left_out": {"genes": names, "r": validation.r, "expected_r": validation.expected_r},
        "scores": {"r": float(validation.r.mean()), "transfer": validation.transfer},
        "examples": {
            "genes": names[shown],
            "positions": positions[values.cells[prediction.sample]],
            "observed": validation.observed[:, shown],
            "predicted": validation.predicted[:, shown],
        },
    }
    return writable(record)


def log_prediction(result: AnnData, n_flat: int) -> None:
    record, expected_r = result.uns[keys.PREDICTED], result.var[keys.EXPECTED_R][~result.var[keys.MEASURED]]
    logger.info(
        f"scimpeller predicted {len(expected_r):,} genes from {len(record['left_out']['genes']):,} shared ones. Left "
        f"out in turn, those correlate {record['scores']['r']:.2f} with their predictions on average. "
        f"{(expected_r >= 0.3).sum():,} predicted genes should reach 0.3 (var['expected_r']), and {n_flat:,} were left "
        f"flat. {result.obs[keys.REFERENCE_LACKS].mean():.0%} of the cells are unlike any in the reference."
    )
    if record["scores"]["transfer"] < _LEAST_TRANSFER:
        logger.warning(
            "The reference predicts the panel's own genes poorly, so do not trust its other genes. It may be of "
            "another tissue or species, or its gene names may be out of order."
        )
