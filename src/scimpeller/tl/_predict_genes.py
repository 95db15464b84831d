"""Genes that a panel did not measure."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scimpeller._anndata import keys
from scimpeller._anndata.containers import annotations_of
from scimpeller._anndata.gene_names import match_genes, wanted_genes
from scimpeller._anndata.layers import check_memory, fits_in_memory
from scimpeller._anndata.on_disk import with_annotations_loaded
from scimpeller._anndata.predicted import add_labels, log_prediction, predicted_matrix, prediction_record
from scimpeller._anndata.reading import Reading, read
from scimpeller._anndata.results import for_all_cells
from scimpeller._anndata.space import group_codes, read_coordinates
from scimpeller._anndata.values import locate
from scimpeller._encoders.impeller.settings import Impeller
from scimpeller._features.gene_graph import GeneGraph
from scimpeller._gene_model.model import expression_components
from scimpeller._pipeline.imputed import Imputed, impute_reference
from scimpeller._pipeline.predict_genes import Prediction, predict_from_reference
from scimpeller._reference.cells import label_probabilities, reference_match
from scimpeller._reference.model import LEAST_SHARED
from scimpeller._runtime.checks import as_seed
from scimpeller._runtime.devices import or_on_cpu, resolve_device, torch_session
from scimpeller._runtime.progress import part_of_bar, stage
from scimpeller.tl._run import SMALLER_RESULT, session

_MOST_LABELS = 1000


def predict_genes(
    adata: AnnData,
    *,
    reference: AnnData,
    genes: str | Sequence[str] | None = None,
    labels_key: str | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    scale: str | None = None,
    var_key: str | None = None,
    spatial_key: str | None = "spatial",
    library_key: str | None = None,
    batch_key: str | None = None,
    reference_layer: str | None = None,
    reference_use_raw: bool = False,
    reference_scale: str | None = None,
    reference_var_key: str | None = None,
    reference_batch_key: str | None = None,
    lazy: bool | None = None,
    rng: int | np.random.Generator | None = 0,
    device: str = "auto",
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> AnnData:
    """Predict the genes that a panel did not measure, from dissociated cells of the same tissue.

    Reads both objects as :func:`impute` does, and changes neither. The shared genes are left out in turn, which tells
    how well each prediction can be believed.

    Parameters
    ----------
    adata
        The panel: cells x genes, with or without coordinates.
    reference
        Cells with more genes. At least 8 must be on the panel too.
    genes
        The reference's genes to return; by default all.
    labels_key
        A column of ``reference.obs``, such as cell types, to give to the panel's cells.
    var_key, reference_var_key
        The columns of ``var`` to match genes by. By default the names, or a column of symbols or ids if more genes
        match by it. Letter case and Ensembl versions count only where they tell two genes apart.
    reference_layer, reference_use_raw, reference_scale, reference_batch_key
        As the arguments of :func:`impute`, for the reference. The others without this prefix are for the panel.
    lazy
        Return ``X`` as a dask array. The default if it is too large for the memory.

    Returns
    -------
    A new object with the panel's cells, ``obs`` and ``obsm``, and the reference's genes.

    ``X``
        Expected expression on the panel's scale. Where ``var["measured"]``, it is the gene's imputed value.
    ``var["expected_r"]``
        The correlation that a prediction would show with the gene's log-normalised counts, if it were measured. It is
        0 for a gene that was left flat, and NaN for a measured one.
    ``obs["reference_match"]``, ``obs["reference_lacks"]``
        From 0 to 1, how like a cell the nearest reference cells are; and whether the reference has none like it.
    ``obs["predicted_label"]``, ``obs["predicted_label_probability"]``, ``obsm["predicted_label_probabilities"]``
        With ``labels_key``: the likeliest label, its probability, and those of all labels in their order.
    ``uns["predicted"]``
        Each left-out gene's correlation, the blend that they chose, and the settings.

    Examples
    --------
    >>> import scimpeller as si
    >>> cells = si.datasets.cells(n_cells=800, n_genes=150)
    >>> result = si.tl.predict_genes(cells[:400, :60].copy(), reference=cells[400:].copy())
    >>> result.shape, int(result.var["measured"].sum())
    ((400, 150), 60)
    """
    ours = locate(adata, layer, use_raw, scale)
    with about_the_reference():
        theirs = locate(reference, reference_layer, reference_use_raw, reference_scale)
    adata, reference = with_annotations_loaded(adata), with_annotations_loaded(reference)
    seed, where = as_seed(rng), resolve_device(device)
    on_panel = match_genes(ours.var, theirs.var, var_key, reference_var_key, LEAST_SHARED)
    wanted, labels = wanted_genes(theirs.var, reference_var_key, genes), _labels(reference, labels_key)
    lazy = not fits_in_memory(adata.n_obs, len(wanted)) if lazy is None else lazy
    if not lazy:
        check_memory(adata.n_obs, len(wanted), 1, SMALLER_RESULT)

    with session(n_jobs, progress), torch_session(seed):
        panel_reading = read(adata, ours, spatial_key, library_key, batch_key, GeneGraph())
        with about_the_reference():
            reference_reading = read(reference, theirs, batch_key=reference_batch_key)
        values, detected = panel_reading.values, reference_reading.values.genes
        pairs = _detected_pairs(values.genes, detected, on_panel)
        measured_at = on_panel[wanted]
        is_predicted = (measured_at < 0) & np.isin(wanted, detected)
        predicted = np.searchsorted(detected, wanted[is_predicted])
        (panel, prediction, reference_cells), _ = or_on_cpu(
            partial(_predict, panel_reading, reference_reading, pairs, predicted, seed), where
        )
        predicted_at = np.where(is_predicted, is_predicted.cumsum() - 1, -1)
        matrix = predicted_matrix(values, panel.expression, prediction, measured_at, predicted_at, lazy)

        result = annotations_of(adata, X=matrix, var=theirs.var.iloc[wanted].copy())
        model = prediction.model
        silent = np.isin(values.genes[prediction.others], np.delete(on_panel, detected))
        match, lacks = reference_match(model.panel, model.predictors.alignment, silent)
        result.obs[keys.REFERENCE_MATCH] = for_all_cells(match, values.cells, adata.n_obs)
        result.obs[keys.REFERENCE_LACKS] = for_all_cells(lacks, values.cells, adata.n_obs)
        if labels is not None:
            sampled = labels[reference_reading.values.cells[reference_cells]].remove_unused_categories()
            probabilities = label_probabilities(model.panel, model.predictors.alignment, sampled.codes)
            add_labels(result, values.cells, probabilities, sampled.categories)

    expected_r = np.where(measured_at >= 0, np.nan, 0).astype(np.float32)
    expected_r[is_predicted] = prediction.genes.expected_r
    result.var[keys.MEASURED], result.var[keys.EXPECTED_R] = measured_at >= 0, expected_r
    _forget_results(result)
    params = {"layer": layer, "use_raw": use_raw, "labels_key": labels_key, "rng": seed}
    positions = _positions(adata, panel_reading, panel)
    result.uns[keys.PREDICTED] = prediction_record(panel_reading, reference_reading, prediction, positions, params)
    log_prediction(result, n_flat=int((measured_at < 0).sum() - prediction.genes.coefficients.any(0).sum()))
    return result


def _predict(
    panel: Reading, reference: Reading, pairs: np.ndarray, genes: np.ndarray, seed: int, device: Any
) -> tuple[Imputed, Prediction, np.ndarray]:
    with part_of_bar(0.05, 0.5):
        imputed = Imputed.of(panel.data, Impeller(), panel.gene_graph, seed, device)
    with part_of_bar(0.5, 0.8):
        imputed_reference, cells = impute_reference(reference.data, seed, device)
    with stage("Predicting"):
        return imputed, predict_from_reference(imputed, imputed_reference, pairs, genes, seed, device), cells


@contextmanager
def about_the_reference() -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError) as error:
        raise type(error)(f"In the reference, whose arguments start with reference_: {error.args[0]}") from None


def _labels(reference: AnnData, key: str | None) -> pd.Categorical | None:
    if key is None:
        return None
    if key not in reference.obs:
        raise KeyError(f"labels_key={key!r} is not in reference.obs. Choose one of {list(reference.obs)[:30]}.")
    labels = pd.Categorical(reference.obs[key]).remove_unused_categories()
    if not 2 <= (labels.value_counts() >= 3).sum() <= len(labels.categories) <= _MOST_LABELS:
        raise ValueError(f"labels_key={key!r} must have 2 to {_MOST_LABELS} labels, two of them with 3 cells or more.")
    return labels


def _detected_pairs(ours: np.ndarray, theirs: np.ndarray, on_panel: np.ndarray) -> np.ndarray:
    """2 x the shared genes that have counts on both sides: their positions among each side's detected genes."""
    shared = np.flatnonzero(np.isin(on_panel[theirs], ours))
    if len(shared) < LEAST_SHARED:
        raise ValueError(f"Only {len(shared)} shared genes have counts on both sides, and {LEAST_SHARED} are needed.")
    return np.array([np.searchsorted(ours, on_panel[theirs[shared]]), shared])


def _positions(adata: AnnData, reading: Reading, panel: Imputed) -> np.ndarray:
    """Cells x 2, to draw left-out genes at: the largest section of the tissue, or else the embedding's first axes."""
    if reading.spatial_key is None:
        shares = panel.expression.shares
        axes = expression_components(shares.embedding, shares.genes.coefficients)[
            :, [0, min(1, shares.embedding.shape[1] - 1)]
        ]
        return for_all_cells(axes, reading.values.cells, adata.n_obs)
    library = group_codes(adata, "library_key", reading.library_key)
    in_largest = library == np.bincount(library).argmax()
    return np.where(in_largest[:, None], read_coordinates(adata, reading.spatial_key)[:, :2], np.nan)


def _forget_results(result: AnnData) -> None:
    """Records of imputed layers do not describe the new object, which has none."""
    for key in [key for key in result.uns if keys.is_result(result, key)]:
        del result.uns[key]
