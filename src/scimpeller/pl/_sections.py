"""Maps with a row for each section."""

import numpy as np
from anndata import AnnData

from scimpeller._anndata.space import group_codes

_MAX_PANELS = 200


def sections(adata: AnnData, library_key: str | None, n_columns: int) -> dict[str, np.ndarray]:
    """Each section's name and cells. Without a `library_key` there is one, with no name."""
    library = group_codes(adata, "library_key", library_key)
    cells = [np.flatnonzero(library == code) for code in range(library.max() + 1)]
    if len(cells) * n_columns > _MAX_PANELS:
        raise ValueError(f"{n_columns} maps of {len(cells)} sections need over {_MAX_PANELS} panels. Draw fewer.")
    return {"" if library_key is None else str(adata.obs[library_key].iloc[rows[0]]): rows for rows in cells}


def map_size(xy: np.ndarray) -> tuple[float, float]:
    """The inches of a panel that suits the tissue's shape, with room for a title and a key."""
    width, height = np.nanmax(xy, axis=0) - np.nanmin(xy, axis=0)
    return 3.8, 0.5 + 3.0 * float(np.clip(height / width, 0.5, 1.3) if width else 1)
