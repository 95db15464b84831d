"""What the plots share: axes, positions, colours and many points."""

from os import PathLike
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.text import Text

from scimpeller._anndata import keys
from scimpeller._anndata.on_disk import loaded
from scimpeller._files.atomic import replacing

BLUE, GREY, RED = "#1f77b4", "#b0b0b0", "#d62728"
Save = str | PathLike[str] | None
_MAX_POINTS = 40_000
_SAVED_DPI = 150
# A cell stands out at so many times the mean. At most so many are drawn again on top, sharing this area in points.
_STANDS_OUT, _MOST_ON_TOP, _AREA_ON_TOP, _LARGEST_ON_TOP = 5, 3000, 1500, 16


def grid(n_rows: int, n_columns: int, size: tuple[float, float], ax: Any = None) -> np.ndarray:
    """Rows x columns of axes: the caller's, or those of a new figure with panels of `size`."""
    if ax is None:
        figsize = (size[0] * n_columns, size[1] * n_rows)
        return plt.subplots(n_rows, n_columns, figsize=figsize, squeeze=False, layout="constrained")[1]
    if np.size(ax) != n_rows * n_columns:
        raise ValueError(f"ax must hold {n_rows * n_columns} axes ({n_rows} x {n_columns}), not {np.size(ax)}.")
    return np.asarray(ax, dtype=object).reshape(n_rows, n_columns)


def check_save(save: Any) -> Path:
    formats = FigureCanvasBase.get_supported_filetypes()
    if not isinstance(save, str | PathLike) or Path(save).suffix[1:].lower() not in formats:
        raise ValueError(f"A picture is saved to a path that ends in .png, .pdf, .svg or the like, not to '{save}'.")
    return Path(save).expanduser()


def finish(axes: Any, show: bool | None, save: Save = None) -> Any:
    """Save the figure if asked, and show it or return its axes. Names are drawn as they are, never as mathtext."""
    import scanpy as sc

    panels = list(axes.values() if isinstance(axes, dict) else np.ravel(axes))
    for ax in panels:
        for text in ax.findobj(Text):
            text.set_parse_math(False)
    if save is not None:
        with replacing(check_save(save)) as temporary:
            panels[0].figure.figure.savefig(temporary, dpi=_SAVED_DPI, bbox_inches="tight")
    if not (sc.settings.autoshow if show is None else show):
        return axes
    plt.show()
    return None


def positions(adata: AnnData, basis: str | None, fallbacks: tuple[str, ...]) -> tuple[np.ndarray, str]:
    """The first two columns of `obsm[basis]` or `obsm["X_" + basis]`, and that key."""
    for key in fallbacks if basis is None else (basis, f"X_{basis}"):
        if key in adata.obsm:
            return np.asarray(loaded(adata.obsm[key]), dtype=float)[:, :2], key
    raise keys.missing_key("basis", basis or fallbacks[0], "obsm", adata.obsm)


def groups_and_colours(adata: AnnData, argument: str, key: str) -> tuple[pd.Categorical, list[str]]:
    """A column's groups, with the colours that scanpy gave them or would give them."""
    if key not in adata.obs:
        raise keys.missing_key(argument, key, "obs", adata.obs.columns)
    groups = pd.Categorical(loaded(adata.obs)[key])
    stored = list(loaded(adata.uns.get(f"{key}_colors", [])))
    return groups, stored if len(stored) == len(groups.categories) else palette(len(groups.categories))


def palette(size: int) -> list[str]:
    from scanpy.plotting import palettes

    colours = next((p for p in (palettes.default_20, palettes.default_28) if len(p) >= size), palettes.default_102)
    return [colours[number % len(colours)] for number in range(size)]


def bare(ax: Axes, tissue: bool) -> None:
    """No frame or ticks. Tissue is drawn like its image, with y downwards."""
    ax.set(xticks=[], yticks=[], frame_on=False)
    ax.grid(False)
    if tissue:
        ax.set_aspect("equal")
        ax.yaxis.set_inverted(True)


def plain_frame(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(False)


def point_size(ax: Axes, n_points: int) -> float:
    """The marker area at which points about fill the axes."""
    width, height = np.array(ax.bbox.size) * 72 / ax.figure.dpi
    return float(np.clip(1.7 * min(width, height) ** 2 / max(n_points, 1), 0.3, 60))


def draw_values(ax: Axes, xy: np.ndarray, values: np.ndarray, size: float | None, **colours: Any) -> Any:
    """Points, or for more than a screen can show, the mean value in each pixel."""
    known = np.isfinite(xy).all(1) & np.isfinite(values)
    xy, values = xy[known], values[known]
    if len(xy) <= _MAX_POINTS:
        return ax.scatter(
            xy[:, 0], xy[:, 1], c=values, s=size or point_size(ax, len(xy)), linewidths=0, rasterized=True, **colours
        )
    bins = int(min(np.sqrt(len(xy) / 3), 500))
    number, x, y = np.histogram2d(xy[:, 0], xy[:, 1], bins)
    mean = np.histogram2d(xy[:, 0], xy[:, 1], (x, y), weights=values)[0] / np.where(number > 0, number, np.nan)
    return ax.imshow(mean.T, origin="lower", extent=(x[0], x[-1], y[0], y[-1]), aspect="auto", **colours)


def observed_top(values: np.ndarray) -> float:
    """The top of a colour scale that tells nearly all of a gene's positive cells apart, however few they are."""
    positive = values[values > 0]
    return float(np.quantile(positive, 0.995, method="higher")) if len(positive) else 0.0


def draw_on_top(ax: Axes, xy: np.ndarray, values: np.ndarray, size: float | None, **colours: Any) -> None:
    """The few cells that stand out, once more, since their neighbours' points or a pixel's mean would hide them."""
    known = np.flatnonzero(np.isfinite(xy).all(1) & np.isfinite(values))
    high = known[values[known] > _STANDS_OUT * values[known].mean()] if len(known) else known
    high = high[np.argsort(values[high], kind="stable")][-_MOST_ON_TOP:]
    if len(high):
        area = size or max(point_size(ax, len(known)), min(_AREA_ON_TOP / len(high), _LARGEST_ON_TOP))
        ax.scatter(xy[high, 0], xy[high, 1], c=values[high], s=area, linewidths=0, rasterized=True, **colours)


def at_most(n_items: int, limit: int) -> np.ndarray:
    """Sorted indices of all items, or of a fixed sample of `limit`."""
    return np.sort(np.random.default_rng(0).permutation(n_items)[:limit])
