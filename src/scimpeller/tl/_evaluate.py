"""Comparing methods on the user's own data."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scimpeller._anndata import keys
from scimpeller._anndata.layers import check_memory
from scimpeller._anndata.on_disk import with_annotations_loaded
from scimpeller._anndata.reading import read
from scimpeller._anndata.values import locate
from scimpeller._evaluation.baselines import BASELINES
from scimpeller._pipeline.methods import METHODS
from scimpeller._runtime.checks import as_seed, check_choice, check_integer, check_positive
from scimpeller._runtime.messages import quietly
from scimpeller._runtime.workers import use_threads
from scimpeller.tl._impute import impute
from scimpeller.tl._neighbors import impute_neighbors
from scimpeller.tl._tasks import Tasks

Contender = str | Callable[[AnnData], Any]
_HELD_OUT = {"molecules": 0.2, "entries": 0.1, "labels": 0.0}
_RESULT = keys.ResultKeys("imputed")


def evaluate(
    adata: AnnData,
    *,
    methods: Contender | Sequence[Contender] | Mapping[str, Contender] = ("raw", "impeller"),
    protocol: str = "molecules",
    repeats: int = 1,
    held_out: float | None = None,
    label_key: str | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    scale: str | None = None,
    spatial_key: str | None = "spatial",
    library_key: str | None = None,
    batch_key: str | None = None,
    rng: int | np.random.Generator | None = 0,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Score imputation methods, ours or any other, on the same splits of your data.

    Reads what :func:`impute` reads, and writes nothing. Each method gets a new object with only the values, the
    coordinates and the sample columns, so graphs and gene choices are made after the split.

    Parameters
    ----------
    methods
        Names (``"impeller"``, ``"gaegat"``, ``"eknn"``, ``"esnn"``, ``"seknn"``, ``"sesnn"``, ``"raw"``) and functions,
        or a dict that names them. A function takes an AnnData and returns cells x genes on the scale that it was
        given, or writes ``layers["imputed"]``; it may write an embedding to ``obsm["X_imputed"]``.
    protocol
        ``"molecules"``
            Gives counts, less a fifth of the molecules, with signal-free decoy genes among them. Reports ``bits``
            and ``weak_bits`` gained per held-out molecule, and the shares of decoys that became markers
            (``false_markers``), correlated pairs (``false_pairs``) or spatially variable (``false_patterns``).
        ``"entries"``
            The papers': gives log values, less a tenth of the non-zero ones. Reports ``l1``, ``median_l1``,
            ``max_l1``, ``cosine`` and ``rmse``. Our methods run with ``objective="published"``.
        ``"labels"``
            Gives the counts. Reports ``ari``, ``ami``, ``nmi``, ``completeness``, ``homogeneity``, ``v_measure``
            and ``fowlkes_mallows`` of Gaussian mixtures in the embedding, and the labels' ``silhouette`` and
            ``davies_bouldin`` there.
    repeats
        The number of splits and seeds.
    held_out
        The share to hold out, if not the protocol's.
    label_key
        The column of known groups. Without it, markers are sought for k-means clusters.

    Returns
    -------
    One row for each ``method``, ``repeat`` and ``metric``, with its ``value``. ``cpu_seconds`` is among the metrics.

    Examples
    --------
    >>> import scimpeller as si
    >>> table = si.tl.evaluate(si.datasets.tissue(n_cells=500, n_genes=100), methods=["raw", "impeller"])
    >>> table.query("metric == 'bits'").set_index("method")["value"].idxmax()
    'impeller'
    """
    source, seed = locate(adata, layer, use_raw, scale), as_seed(rng)
    adata = with_annotations_loaded(adata)
    check_choice("protocol", protocol, _HELD_OUT)
    check_integer("repeats", repeats)
    if held_out is not None:
        check_positive("held_out", held_out, below=1)
    if (label_key is not None or protocol == "labels") and label_key not in adata.obs:
        raise keys.missing_key("label_key", label_key, "obs", adata.obs.columns)
    named, rows = _named(methods), []
    check_memory(adata.n_obs, len(source.var), 3, "Evaluate on fewer cells or genes.")
    with use_threads(n_jobs):
        reading = read(adata, source, spatial_key, library_key, batch_key, keep_reads=protocol == "entries")
        labels = None if label_key is None else pd.factorize(adata.obs[label_key])[0][reading.values.cells]
        if protocol == "labels" and labels.max() < 1:  # type: ignore[union-attr]
            raise ValueError(f"label_key={label_key!r} must have at least two groups.")
        share = held_out or _HELD_OUT[protocol]
        tasks = Tasks(adata, reading, labels, share, seed)
    shared = {name: getattr(reading, name) for name in ("library_key", "batch_key")} | {"n_jobs": n_jobs}
    for repeat in range(repeats):
        shown, score = getattr(tasks, protocol)(np.random.default_rng([seed, repeat]))
        for name, method in named.items():
            given, start = shown.copy(), process_time()
            with quietly():
                answer = _as_function(method, protocol, shared | {"rng": seed + repeat})(given)
            cost = {"cpu_seconds": process_time() - start}
            figures = score(*_unpack(name, given, answer)) | cost
            rows += [(name, protocol, repeat, metric, float(value)) for metric, value in figures.items()]
    return pd.DataFrame(rows, columns=["method", "protocol", "repeat", "metric", "value"])


def _named(methods: Contender | Sequence[Contender] | Mapping[str, Contender]) -> Mapping[str, Contender]:
    if not isinstance(methods, Mapping):
        listed = [methods] if isinstance(methods, str) or callable(methods) else list(methods)
        methods = {m if isinstance(m, str) else getattr(m, "__name__", type(m).__name__): m for m in listed}
        if len(methods) < len(listed):
            raise ValueError("Two methods have one name. Pass a dict of names to methods.")
    for method in methods.values():
        if not callable(method):
            check_choice("A method that is not a function", method, ("raw", *METHODS, *BASELINES))
    return methods


def _as_function(method: Contender, protocol: str, shared: dict[str, Any]) -> Callable[[AnnData], Any]:
    if callable(method):
        return method
    if method == "raw":
        return lambda adata: adata.X
    if method in BASELINES:
        return partial(impute_neighbors, method=method, **shared)
    objective = "published" if protocol == "entries" else "molecules"
    return partial(impute, method=method, objective=objective, progress=False, **shared)


def _unpack(name: str, given: AnnData, answer: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """The values and the embedding, from whichever of the allowed forms the method used."""
    result = answer if isinstance(answer, AnnData) else given
    if answer is None or answer is result:
        answer = result.layers.get(_RESULT.main, None if answer is None else result.X)
    if answer is None:
        raise ValueError(f"Method {name!r} returned nothing, and did not write layers['imputed'].")
    values = np.asarray(answer.toarray() if sparse.issparse(answer) else answer, dtype=np.float32)
    if values.shape != given.shape or not np.isfinite(values).all():
        raise ValueError(
            f"Method {name!r} must give finite values of shape {given.shape}; it gave shape {values.shape}."
        )
    return values, result.obsm.get(_RESULT.embedding)
