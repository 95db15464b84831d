"""One page on whether to believe a run."""

from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from scimpeller._anndata import keys
from scimpeller._anndata.on_disk import with_annotations_loaded
from scimpeller._anndata.stored import read_record, supported_genes
from scimpeller._anndata.verdict import bits_sentence, depth_sentence, genes_sentence, next_step, space_sentence
from scimpeller.pl._canvas import BLUE, GREY, Save, at_most, finish, grid, groups_and_colours, plain_frame

_GAIN = "Gain (bits per held-out molecule)"
_KINDS = {"well supported": BLUE, "weak support": "#ff9f40", "left flat": GREY}


def report(
    adata: AnnData,
    *,
    groupby: str | None = None,
    key: str = "imputed",
    ax: Any = None,
    show: bool | None = None,
    save: Save = None,
) -> Any:
    """Draw what a run was worth, and the evidence for it.

    The heading says how many times deeper one would have had to sequence to do as well, how many genes are well
    supported, and what to do next. The panels show the held-out gain by expression and by group, the genes by their
    support, and the loss curve.

    Reads the result under ``key``. Writes nothing.

    Parameters
    ----------
    groupby
        A column of ``obs``. By default cells are grouped by their depth.
    ax
        Four axes to draw on.
    save
        A path to save the picture to, such as ``"figure.png"`` or ``"figure.pdf"``.

    Examples
    --------
    >>> import scimpeller as si
    >>> adata = si.datasets.tissue(n_cells=500, n_genes=100)
    >>> si.tl.impute(adata)
    >>> si.pl.report(adata, groupby="cell_type", show=False).shape
    (2, 2)
    """
    record, names = read_record(adata, key), keys.ResultKeys(key)
    if "scores" not in record:
        raise ValueError(
            f"The result under {key!r} has no held-out molecule scores. Run it with objective='molecules'."
        )
    adata = with_annotations_loaded(adata)
    held = adata.obs[names.held_out].to_numpy()
    if groupby is None:
        groups = _fifths(held)
        colours = [BLUE] * len(groups.categories)
    else:
        groups, colours = groups_and_colours(adata, "groupby", groupby)
    axes, genes = grid(2, 2, (5, 3.6), ax), adata.var[adata.var[names.held_out] > 0]
    level, signal = genes[names.held_out].to_numpy(), genes[names.signal].to_numpy(bool)
    supported = supported_genes(genes, key)
    kind, n_supported = np.select([supported, signal], [0, 1], 2), record["scores"].get("n_supported", supported.sum())
    _gain_by_gene(axes[0, 0], level, genes[names.gain].to_numpy(), kind)
    _gain_by_group(axes[0, 1], groups, colours, adata.obs[names.gain].to_numpy(), held)
    axes[0, 1].set(title=f"Gain by {groupby or 'depth'}", ylabel="" if groupby else "Held-out molecules of the cell")
    _genes_by_support(axes[1, 0], level, kind)
    _loss(axes[1, 1], record["loss"])
    for panel in axes.flat:
        plain_frame(panel)
    for panel in axes[:, 0]:  # the default labels of a log axis are mathtext, which is turned off
        panel.xaxis.set(major_formatter=StrMethodFormatter("{x:,g}"), minor_formatter=NullFormatter())
    if ax is None:
        _headline(axes[0, 0].figure, record, n_supported)
    return finish(axes, show, save)


def _headline(figure: Any, record: dict[str, Any], n_supported: int) -> None:
    lines = [
        depth_sentence(record),
        bits_sentence(record),
        genes_sentence(record["scores"], n_supported),
        space_sentence(record),
        next_step(record["scores"], n_supported),
    ]
    text = "\n".join(fill(line, 120) for line in lines)
    figure.suptitle(text, x=0.01, ha="left", fontsize=11, linespacing=1.5, parse_math=False)
    figure.set_figheight(figure.get_figheight() + 1)


def _fifths(held: np.ndarray) -> pd.Categorical:
    """The cells in up to five groups by their held-out molecules, each named by its range."""
    groups = pd.qcut(held, 5, duplicates="drop") if np.ptp(held) else pd.cut(held, 1)
    groups = groups.remove_unused_categories()
    parts = [held[groups == group] for group in groups.categories]
    return groups.rename_categories([f"{part.min():,.6g} to {part.max():,.6g}" for part in parts])


def _bins(level: np.ndarray) -> np.ndarray:
    return np.geomspace(level.min(initial=1) * 0.99, level.max(initial=1) * 1.01, 21)


def _gain_by_gene(ax: Axes, level: np.ndarray, gain: np.ndarray, kind: np.ndarray) -> None:
    shown = at_most(len(level), 20_000)
    ax.scatter(
        level[shown],
        gain[shown],
        c=np.take(list(_KINDS.values()), kind[shown]),
        s=6,
        alpha=0.5,
        linewidths=0,
        rasterized=True,
    )
    weight, edges = np.histogram(level, _bins(level), weights=level)
    mean = np.histogram(level, edges, weights=level * gain)[0][weight > 0] / weight[weight > 0]
    ax.plot(np.sqrt(edges[1:] * edges[:-1])[weight > 0], mean, color="black", label="mean")
    ax.axhline(0, color=GREY, linewidth=0.8)
    low, high = np.quantile(np.append(gain, [0, 0.01]), [0.01, 0.99])
    ax.set(
        xscale="log",
        ylim=(low - 0.05, high * 1.1 + 0.05),
        xlabel="Held-out molecules of the gene",
        ylabel=_GAIN,
        title="Gain by expression",
    )
    ax.legend(frameon=False)


def _gain_by_group(ax: Axes, groups: pd.Categorical, colours: list[str], gain: np.ndarray, held: np.ndarray) -> None:
    sums = pd.DataFrame({"bits": gain * held, "held": held}).groupby(groups, observed=False).sum()
    places = np.flatnonzero(sums["held"] > 0)
    ax.barh(
        np.arange(len(places)), (sums["bits"] / sums["held"]).iloc[places], color=[colours[place] for place in places]
    )
    ax.set_yticks(np.arange(len(places)), map(str, sums.index[places]), fontsize=min(10, 170 / max(len(places), 1)))
    ax.invert_yaxis()
    ax.set_xlabel(_GAIN)


def _genes_by_support(ax: Axes, level: np.ndarray, kind: np.ndarray) -> None:
    parts = [level[kind == number] for number in range(len(_KINDS))]
    ax.hist(parts, _bins(level).tolist(), stacked=True, color=list(_KINDS.values()), label=list(_KINDS))
    ax.set(xscale="log", xlabel="Held-out molecules of the gene", ylabel="Genes", title="Genes by support")
    ax.legend(frameon=False)


def _loss(ax: Axes, curve: dict[str, np.ndarray]) -> None:
    if not curve:
        ax.set(title="A fitted model was applied: no training", xticks=[], yticks=[])
        return
    best = np.argmin(curve["held_out"])
    ax.plot(curve["step"], curve["held_out"], color=BLUE, marker=".")
    ax.plot(curve["step"][best], curve["held_out"][best], "o", color="black", label="kept")
    ax.set(xlabel="Step", ylabel="Held-out loss (nats per molecule)", title="Training")
    ax.legend(frameon=False)
