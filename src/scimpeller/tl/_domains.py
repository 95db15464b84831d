"""Where the tissue's regions lie."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scimpeller._anndata import keys
from scimpeller._anndata.answers import check_free, make_record
from scimpeller._anndata.on_disk import with_annotations_loaded
from scimpeller._anndata.results import check_writable, deliver
from scimpeller._anndata.space import read_space
from scimpeller._anndata.values import locate
from scimpeller._graphs.adjacency import edges_of
from scimpeller._graphs.spatial import spatial_distances
from scimpeller._questions.domains import CELLS_PER_DOMAIN, find_domains
from scimpeller._runtime.checks import as_seed, check_integer
from scimpeller._runtime.messages import logger
from scimpeller._runtime.workers import use_threads
from scimpeller.tl._grouping import required_positions, samples_of_impute
from scimpeller.tl._impute import impute

_MOST_DOMAINS = 100


def domains(
    adata: AnnData,
    *,
    n_domains: int | None = None,
    n_rings: int = 2,
    key: str = "imputed",
    layer: str | None = None,
    use_raw: bool = False,
    scale: str | None = None,
    spatial_key: str = "spatial",
    library_key: str | None = None,
    batch_key: str | None = None,
    key_added: str = "spatial_domain",
    rng: int | np.random.Generator | None = 0,
    device: str = "auto",
    n_jobs: int | None = None,
    progress: bool | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Divide tissue into domains: regions, such as cortical layers, in which cells have like surroundings.

    All sections are divided together, so a label means the same in each.

    Reads the coordinates, and the embedding that :func:`impute` stored. If there is none, or if it was made from
    other values or batches than those named here, the counts are imputed first, and that result is not kept.

    Parameters
    ----------
    n_domains
        By default it is chosen from the data, from 1 to 20. Tissue can be divided at several levels of detail, so
        give the number if you know it.
    n_rings
        How far a cell's surroundings reach, in rings of neighbours. More give larger and smoother domains.
    key
        The ``key_added`` of the stored result.
    layer, use_raw, scale, spatial_key, rng, device, n_jobs, progress, copy
        As in :func:`impute`.
    library_key, batch_key
        Sections and samples. By default, those that :func:`impute` was given.
    key_added
        Replaces ``spatial_domain`` in all keys.

    Returns
    -------
    ``None``, or a new object with ``copy``. Writes:

    ``obs["spatial_domain"]``
        ``"0"`` for the largest domain, ``"1"`` for the next, and so on. It is missing for cells without counts or
        without a position.
    ``obs["spatial_domain_probability"]``
        The probability of that domain, averaged over the cell's surroundings. It is low at borders.
    ``uns["spatial_domain"]``
        The arguments that were used.

    Examples
    --------
    >>> import scimpeller as si
    >>> adata = si.datasets.tissue(n_cells=500, n_genes=100)
    >>> si.tl.domains(adata, n_domains=4)
    >>> adata.obs["spatial_domain"].cat.categories.tolist()
    ['0', '1', '2', '3']
    """
    names, seed = keys.DomainKeys(key_added), as_seed(rng)
    check_writable(adata, copy)
    target, adata = adata, with_annotations_loaded(adata)
    check_free(adata, "domains", names.main, names.columns)
    check_integer("n_rings", n_rings)
    _check_number(n_domains, adata.n_obs)
    spatial_key = required_positions(adata, spatial_key)
    if key != "imputed" and not keys.is_result(adata, key):
        raise KeyError(f"There is no result under key={key!r}. Pass the key_added that si.tl.impute was given.")
    library_key, batch_key = samples_of_impute(adata, library_key, batch_key, key)
    space = read_space(adata, spatial_key, library_key)
    inputs: dict[str, Any] = {"layer": layer, "use_raw": use_raw, "scale": scale}
    inputs["batch_key"] = batch_key or space.library_key
    placed: dict[str, Any] = {"spatial_key": space.key, "library_key": space.library_key}

    embedding = _stored_embedding(adata, key, inputs)
    if embedding is None:
        embedding = _new_embedding(adata, inputs | placed, rng=seed, device=device, n_jobs=n_jobs, progress=progress)
    # A cell without counts has zeros for its embedding.
    cells = np.flatnonzero(embedding.any(1) & np.isfinite(np.c_[embedding, space.coordinates]).all(1))
    _check_number(n_domains, len(cells))
    with use_threads(n_jobs):
        graph = edges_of(spatial_distances(space.coordinates[cells], space.library[cells]))
        label, probability = np.full(adata.n_obs, -1), np.full(adata.n_obs, np.nan, dtype=np.float32)
        label[cells], probability[cells] = find_domains(embedding[cells], graph, n_domains, n_rings, seed)

    n_found = int(label.max()) + 1
    _log_number(n_domains, n_found)
    column = pd.Categorical.from_codes(label, [str(number) for number in range(n_found)])
    params = inputs | placed | {"n_domains": n_domains, "n_rings": n_rings, "rng": seed}
    obs, uns = {names.main: column, names.probability: probability}, {names.main: make_record("domains", params)}
    return deliver(target, {"obs": obs, "uns": uns}, copy)


def _check_number(n_domains: int | None, n_cells: int) -> None:
    if n_cells < CELLS_PER_DOMAIN:
        raise ValueError(f"Domains need at least {CELLS_PER_DOMAIN} cells with counts and a position, not {n_cells}.")
    if n_domains is not None:
        check_integer("n_domains", n_domains)
        if n_domains > (most := min(_MOST_DOMAINS, n_cells // CELLS_PER_DOMAIN)):
            raise ValueError(f"n_domains can be at most {most} for {n_cells:,} cells, not {n_domains}.")


def _stored_embedding(adata: AnnData, key: str, inputs: dict[str, Any]) -> np.ndarray | None:
    """That of the default objective, since the others do not mix batches; and made with all `inputs` that are given."""
    name = keys.ResultKeys(key).embedding
    if not keys.is_result(adata, key) or name not in adata.obsm:
        return None
    record = adata.uns[key]
    same_inputs = all(record["params"].get(argument) == value for argument, value in inputs.items() if value)
    return np.asarray(adata.obsm[name], np.float32) if same_inputs and record["objective"] == "molecules" else None


def _new_embedding(adata: AnnData, inputs: dict[str, Any], **options: Any) -> np.ndarray:
    """Asking `impute` for one gene spares the layer, and leaves `adata` alone."""
    genes = locate(adata, inputs["layer"], inputs["use_raw"]).var.index
    one_gene = [genes[np.argmin(genes.duplicated(keep=False))]]
    result = impute(adata, genes=one_gene, key_added=keys.PASSING_RESULT, **inputs, **options)
    assert result is not None
    return result.obsm[keys.ResultKeys(keys.PASSING_RESULT).embedding]


def _log_number(n_asked: int | None, n_found: int) -> None:
    if n_asked is None and n_found == 1:
        logger.warning("scimpeller found no clear domains. Pass n_domains to divide the tissue all the same.")
    elif n_asked is None:
        logger.info(f"scimpeller found {n_found} domains. Pass n_domains for a finer or coarser division.")
    elif n_found < n_asked:
        logger.warning(f"Only {n_found} of the {n_asked} domains form regions. The others were scattered cells.")
