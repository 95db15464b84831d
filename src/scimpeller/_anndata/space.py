"""Coordinates, and the sections and samples that cells belong to."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scimpeller._anndata import keys
from scimpeller._anndata.on_disk import loaded, with_annotations_loaded
from scimpeller._graphs.overlap import covers_areas, probe

_SECTION_NAME = re.compile("section|library|slide|slice|puck", re.IGNORECASE)
_MAX_GROUPS = 1000
# Where scvi-tools, cell2location and converters from R put the positions.
_SPATIAL_AS_EMBEDDING = f"X_{keys.SPATIAL}"


@dataclass(frozen=True)
class Space:
    key: str
    coordinates: np.ndarray
    library_key: str | None
    library: np.ndarray
    graph_keys: keys.GraphKeys  # where a graph on these coordinates is written


def could_be_positions(array: Any) -> bool:
    return len(array.shape) == 2 and array.shape[1] in (2, 3)


def usual_key(adata: AnnData, key: str) -> str:
    """`key`, or if that is the default and absent, the other usual name of positions if that is there."""
    other = adata.obsm.get(_SPATIAL_AS_EMBEDDING)
    is_absent = key == keys.SPATIAL and key not in adata.obsm
    return _SPATIAL_AS_EMBEDDING if is_absent and other is not None and could_be_positions(other) else key


def graph_keys(adata: AnnData, key: str) -> keys.GraphKeys:
    """The graph of an object's usual positions goes where squidpy looks for it."""
    own = keys.GraphKeys(key)
    is_usual = key == usual_key(adata, keys.SPATIAL) and own.connectivities not in adata.obsp
    return keys.GraphKeys(keys.SPATIAL) if is_usual else own


def group_codes(adata: AnnData, argument: str, key: str | None) -> np.ndarray:
    """Each cell's group, numbered in order of appearance."""
    if key is None:
        return np.zeros(adata.n_obs, dtype=np.int32)
    if key not in adata.obs:
        raise keys.missing_key(argument, key, "obs", adata.obs.columns)
    codes = pd.factorize(adata.obs[key])[0].astype(np.int32)
    if (codes < 0).any():
        raise ValueError(
            f"{argument}={key!r} is missing for {(codes < 0).sum()} cells. Give them a value, or drop them."
        )
    if codes.max() >= _MAX_GROUPS:
        raise ValueError(
            f"{argument}={key!r} has {codes.max() + 1} values, above the limit of {_MAX_GROUPS}. Name the samples."
        )
    return codes


def read_coordinates(adata: AnnData, key: str) -> np.ndarray:
    if key not in adata.obsm:
        raise keys.missing_key("spatial_key", key, "obsm", adata.obsm)
    try:
        coordinates = (
            pd.DataFrame(np.asarray(loaded(adata.obsm[key]))).astype("Float64").to_numpy(float, na_value=np.nan)
        )
    except (TypeError, ValueError):
        raise ValueError(f"obsm[{key!r}] must hold numbers: the cells' coordinates.") from None
    if coordinates.shape[1] not in (2, 3):
        raise ValueError(
            f"obsm[{key!r}] must have 2 or 3 columns, not {coordinates.shape[1]}. Name others with spatial_key."
        )
    located = coordinates[np.isfinite(coordinates).all(1)]
    if not len(located) or not np.ptp(located, axis=0).any():
        raise ValueError(f"obsm[{key!r}] holds no distinct positions. Pass spatial_key=None to leave space out.")
    return coordinates


def read_space(adata: AnnData, key: str, library_key: str | None, stored: sparse.csr_array | None = None) -> Space:
    """Stops where sections overlap without a `library_key`, unless the `stored` graph keeps them apart."""
    adata, key = with_annotations_loaded(adata), usual_key(adata, key)
    coordinates = read_coordinates(adata, key)
    library_key = library_key or _declared_library(adata, key)
    if library_key is None:
        _refuse_overlap(adata, coordinates, stored)
    return Space(key, coordinates, library_key, group_codes(adata, "library_key", library_key), graph_keys(adata, key))


def _columns(adata: AnnData) -> dict[str, np.ndarray]:
    """The codes of each column that could name sections."""
    found = {}
    for name, column in adata.obs.items():
        if column.dtype.kind != "f" or _SECTION_NAME.search(str(name)):
            codes, groups = pd.factorize(column)
            if 1 < len(groups) <= min(_MAX_GROUPS, len(codes) // 4):
                found[name] = codes
    return found


def _declared_library(adata: AnnData, key: str) -> str | None:
    params = adata.uns.get(graph_keys(adata, key).neighbors, {}).get("params", {})
    for declared in (params.get("library_key"), adata.uns.get(keys.SPATIALDATA, {}).get("region_key")):
        if declared is not None and declared in adata.obs and adata.obs[declared].nunique() > 1:
            return declared
    images = adata.uns.get(key)
    if hasattr(images, "keys") and len(images) > 1:
        for name in _columns(adata):
            if set(map(str, adata.obs[name].unique())) <= set(images):
                return name
    return None


def _refuse_overlap(adata: AnnData, coordinates: np.ndarray, stored: sparse.csr_array | None) -> None:
    if (probes := probe(coordinates)) is None:
        return
    columns = {name: codes for name, codes in _columns(adata).items() if covers_areas(coordinates, codes)}
    evidence = {name: probes.evidence(codes) for name, codes in columns.items()}
    for name, codes in columns.items():
        # Cells scattered without any spacing leave no trace, but blocks of rows named as sections are evident too.
        in_blocks = np.count_nonzero(np.diff(codes)) == codes.max()
        if _SECTION_NAME.search(str(name)) and (evidence[name] or (in_blocks and probes.intermixed(codes))):
            evidence[name] += 1000
    likely = max(evidence, key=evidence.__getitem__) if any(evidence.values()) else None
    if likely is not None:
        group, cure = columns[likely], f"Pass library_key={likely!r}"
    else:
        rows = np.arange(adata.n_obs)
        group = max((rows < cut * adata.n_obs for cut in np.arange(1, 20) / 20), key=probes.evidence)
        if not probes.evidence(group):
            return
        cure = (
            "Add a column that names each cell's section, as anndata.concat(label=...) does, and pass it as library_key"
        )
    if stored is not None:
        first, second = stored.nonzero()
        if np.mean(group[first] != group[second]) < (
            1e-9 if likely is not None else 0.4 * probes.crossing(group).mean()
        ):
            return
    raise ValueError(f"Several sections share one coordinate range, and their cells would become neighbours. {cure}.")
