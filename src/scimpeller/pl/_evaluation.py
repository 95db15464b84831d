"""Methods side by side."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from scimpeller.pl._canvas import Save, finish, grid, palette, plain_frame

_LOWER_IS_BETTER = ("false_", "l1", "median_l1", "max_l1", "rmse", "davies_bouldin", "cpu_seconds")


def evaluation(
    table: pd.DataFrame,
    *,
    metrics: Sequence[str] | None = None,
    ax: Any = None,
    show: bool | None = None,
    save: Save = None,
) -> Any:
    """Draw a table from :func:`scimpeller.tl.evaluate`: a panel for each metric, with the mean and each repeat.

    Parameters
    ----------
    metrics
        By default all in the table.
    ax
        One axes for each metric.
    save
        A path to save the picture to, such as ``"figure.png"`` or ``"figure.pdf"``.

    Examples
    --------
    >>> import scimpeller as si
    >>> table = si.tl.evaluate(si.datasets.cells(n_cells=300, n_genes=100), methods=["raw", "eknn"])
    >>> len(si.pl.evaluation(table, metrics=["bits", "false_markers"], show=False))
    2
    """
    if not isinstance(table, pd.DataFrame) or not {"method", "metric", "value"} <= set(table.columns):
        raise TypeError("table must be the DataFrame that si.tl.evaluate returns.")
    present, methods = list(table["metric"].unique()), list(table["method"].unique())
    metrics = present if metrics is None else list(metrics)
    if unknown := [metric for metric in metrics if metric not in present]:
        raise KeyError(f"{unknown[0]!r} is not among the table's metrics: {present}.")
    n_columns = len(metrics) if ax is not None else min(len(metrics), 3)
    axes = grid(-(-len(metrics) // n_columns), n_columns, (3.3, 0.9 + 0.3 * len(methods)), ax).ravel()
    for number, (panel, metric) in enumerate(zip(axes, metrics)):
        rows = table[table["metric"] == metric]
        panel.barh(
            np.arange(len(methods)),
            rows.groupby("method")["value"].mean().reindex(methods),
            color=palette(len(methods)),
        )
        panel.scatter(rows["value"], rows["method"].map(methods.index), color="black", s=8, zorder=3, clip_on=False)
        panel.set_yticks(np.arange(len(methods)), methods if number % n_columns == 0 else [""] * len(methods))
        panel.invert_yaxis()
        panel.set_title(
            f"{metric} ({'lower' if metric.startswith(_LOWER_IS_BETTER) else 'higher'} is better)", fontsize=10
        )
        if metric.startswith("false_"):
            panel.set_xlim(0, 1)
        plain_frame(panel)
    for unused in axes[len(metrics) :]:
        unused.remove()
    return finish(axes[: len(metrics)], show, save)
