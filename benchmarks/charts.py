"""Draw the docs' benchmark charts from the tables in results/."""

from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import RESULTS, command

matplotlib.use("agg")
plt.rcParams |= {"font.size": 10, "axes.titlesize": 11, "axes.spines.top": False, "axes.spines.right": False}
PICTURES = Path(__file__).resolve().parents[1] / "docs" / "pictures"
OURS, GREY, ORANGE, GREEN, PINK, SKY = "#0b5cad", "#777777", "#e69f00", "#009e73", "#cc79a7", "#56b4e9"
NAMES = {
    "dlpfc_151673": "Visium, cortex",
    "st_her2_h1": "Spatial Transcriptomics, tumour",
    "slideseq_ovary": "Slide-seq, ovary",
    "xenium_brain": "Xenium, brain",
    "merfish_hypothalamus": "MERFISH, hypothalamus",
    "merfish_intestine": "MERFISH, intestine",
    "osmfish_cortex": "osmFISH, cortex",
    "starmap_mpfc": "STARmap, prefrontal cortex",
    "starmap_visp": "STARmap, visual cortex",
    "pbmc_zheng_sorted": "Sorted blood cells",
    "pbmc3k": "Blood cells",
    "kang_ifnb": "Stimulated blood cells",
    "paul15": "Bone marrow cells",
    "zeisel": "Brain cells",
    "cellbench_rnamix": "RNA mixtures",
}


def table(study, column):
    """Data sets x methods."""
    found = pd.read_csv(RESULTS / f"{study}.csv").pivot(index="data", columns="method", values=column)
    if study == "molecules":  # here the earlier run's protocol was the same, as its rows for MAGIC show
        earlier = pd.read_csv(RESULTS / "earlier_run.csv").query("study == @study and measure == @column")
        found = found.join(earlier.pivot(index="data", columns="method", values="value").add_suffix("*"))
    return found.loc[[name for name in NAMES if name in found.index]].rename(NAMES)


def dots(ax, values, styles, title, label):
    """A row for each data set, and a dot for each method."""
    for (method, (colour, marker)), shift in zip(styles.items(), np.linspace(-0.2, 0.2, len(styles))):
        ax.scatter(values[method], np.arange(len(values)) + shift, 45, colour, marker=marker, label=method, zorder=3)
    for row in range(0, len(values), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="#f2f2f2", linewidth=0)
    ax.axvline(0, color="black", linewidth=0.6)
    ax.set(yticks=range(len(values)), yticklabels=values.index, ylim=(len(values) - 0.5, -0.5), xlabel=label)
    ax.set_title(title, loc="left", fontweight="bold")


def panels(n_columns, height, width=9.5):
    return plt.subplots(1, n_columns, figsize=(width, height), sharey=True, layout="constrained", squeeze=False)[1][0]


def save(name, ax):
    ax.figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=7, frameon=False)
    ax.figure.savefig(PICTURES / f"benchmark_{name}.png", dpi=110)


def accuracy(_):
    styles = {"scimpeller": (OURS, "o"), "neighbour average": (SKY, "v"), "MAGIC": (ORANGE, "s")}
    styles |= {"ALRA": (GREEN, "^"), "scVI*": (PINK, "D"), "STAGATE*": ("black", "P"), "raw counts": (GREY, "x")}
    (left, right), bits = panels(2, 4.8), table("molecules", "bits")
    relative = 100 * bits.div(bits["scimpeller"], axis=0)
    dots(left, relative, styles, "Held-out molecules predicted", "Bits gained, % of scimpeller's (more is better)")
    false = 100 * table("molecules", "false_markers")
    dots(right, false, styles, "False markers", "Decoy genes called markers, % (less is better)")
    left.figure.supxlabel("* From an earlier run, with another random split.", x=0.99, ha="right", fontsize=8)
    save("accuracy", left)


def reference(_):
    styles, (left, right) = {"scimpeller": (OURS, "o"), "SpaGE": (ORANGE, "s"), "Tangram": (GREEN, "^")}, panels(2, 3.3)
    dots(left, table("reference", "r"), styles, "Agreement with the hidden genes", "Mean correlation (more is better)")
    dots(right, table("reference", "bits"), styles, "Their molecules predicted", "Bits gained (more is better)")
    save("reference", left)


def spillover(_):
    styles = {"cleaned and imputed": (OURS, "o"), "imputed": (SKY, "v"), "raw counts": (GREY, "x")}
    left, middle, right = panels(3, 2.9)
    for ax, column, title in ((left, "foreign", "Foreign molecules"), (middle, "contact", "False effects of contact")):
        values = table("spillover_staged", column)
        dots(ax, 100 * values.div(values["raw counts"], axis=0), styles, title, "% of the raw counts' (0 is right)")
    kept = 100 * table("spillover_staged", "effect_kept")
    dots(right, kept, styles, "A true effect of contact", "% kept (100 is right)")
    right.set_xlim(0, 100)
    save("spillover", left)


def clusters(_):
    (ax,), styles = panels(1, 2.8, 7.5), {"scGAEGAT": (OURS, "o"), "PCA and Leiden": (ORANGE, "s")}
    styles["scGAEGAT, samples named"] = SKY, "o"
    dots(ax, table("clusters", "ari"), styles, "Agreement with the published labels", "Adjusted Rand index")
    ax.set_xlim(0, 1)
    save("clusters", ax)


if __name__ == "__main__":
    command(__doc__, [accuracy, reference, spillover, clusters], repeats=1)
