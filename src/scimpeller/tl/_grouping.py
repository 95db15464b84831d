"""Where cells lie and which are compared, for the functions that answer questions."""

import numpy as np
from anndata import AnnData

from scimpeller._anndata import keys
from scimpeller._anndata.graphs import find_positions
from scimpeller._questions.strata import crossed

_LEAST_MEAN_SIZE = 5


def required_positions(adata: AnnData, spatial_key: str) -> str:
    """The key of the coordinates in obsm."""
    if (found := find_positions(adata, spatial_key)) is None:
        raise ValueError("The cells have no coordinates. Put them in obsm['spatial'], or name them with spatial_key.")
    return found


def samples_of_impute(
    adata: AnnData, library_key: str | None, batch_key: str | None, key: str = "imputed"
) -> tuple[str | None, str | None]:
    """The two keys. One that is not given is that of the stored result, if its column is still there."""
    params = adata.uns[key]["params"] if keys.is_result(adata, key) else {}
    stored = {name: params[name] for name in ("library_key", "batch_key") if params.get(name) in adata.obs.columns}
    return library_key or stored.get("library_key"), batch_key or stored.get("batch_key")


def check_groups(*labels: np.ndarray) -> None:
    """Cells are compared within each combination of the labels, so those must hold several."""
    group = crossed(*labels)
    if len(group) < _LEAST_MEAN_SIZE * (group.max() + 1):
        raise ValueError(
            f"within, batch_key and library_key divide {len(group)} cells into {group.max() + 1} groups, which leaves "
            f"fewer than {_LEAST_MEAN_SIZE} to compare in each. Name columns with fewer values."
        )
