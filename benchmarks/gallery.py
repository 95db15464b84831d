"""Draw the docs' pictures of real data: all of them, or those named, as in `python gallery.py visium spillover`."""

import sys
from functools import partial
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import scanpy as sc
from common import load

import scimpeller as si

matplotlib.use("agg")
PICTURES = Path(__file__).resolve().parents[1] / "docs" / "pictures"
DLPFC = {"ENSG00000183036": "PCP4", "ENSG00000115756": "HPCAL1", "ENSG00000168314": "MOBP", "ENSG00000128422": "KRT17"}
TISSUES = {
    "visium": ("dlpfc_151673", list(DLPFC.values())),
    "slideseq": ("slideseq_ovary", ["Inha", "Cyp17a1", "Cyp19a1", "Sfrp4"]),
    "xenium": ("xenium_brain", ["Rorb", "Prox1", "Cux2", "Gjc3"]),
}


def save(name, ax):
    ax.figure.savefig(PICTURES / f"{name}.jpg", dpi=110, bbox_inches="tight", pil_kwargs={"quality": 88})


def log_normalised(name):
    adata = load(name)
    adata.var_names = [DLPFC.get(gene, gene) for gene in adata.var_names]
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    return adata


def tissue(picture):
    name, genes = TISSUES[picture]
    adata = log_normalised(name)
    si.tl.impute(adata)
    save(picture, si.pl.compare(adata, genes=genes, show=False)[0, 0])
    if picture == "visium":
        save("report", si.pl.report(adata, groupby="label", show=False)[0, 0])
        save("paths", si.pl.paths(adata, cell=2, path_length=16, show=False))


def spillover():
    adata = load("xenium_brain")
    si.pp.remove_spillover(adata)
    save("spillover", si.pl.spillover(adata, genes=["Slc17a7", "Aqp4"], show=False)[0])


def predictions():
    result = si.tl.predict_genes(load("xenium_brain"), reference=load("mop_500"))
    save("predictions", si.pl.predictions(result, show=False)[0, 0])


def trajectory():
    adata = log_normalised("paul15")
    si.tl.impute(adata)
    si.tl.impute(adata, smooth=True, key_added="smooth")
    layers = {"Observed": None, "Imputed": "imputed", "Imputed with smooth=True": "smooth"}
    axes = plt.subplots(2, 3, figsize=(10.5, 5.6), layout="constrained")[1]
    for row, (x, y) in zip(axes, [("Cd34", "Car1"), ("Gata2", "Gata1")]):
        for ax, (title, layer) in zip(row, layers.items()):
            values = adata[:, [x, y]].to_df(layer)
            for label, cells in values.groupby(adata.obs["label"], observed=True):
                ax.scatter(cells[x], cells[y], s=5, linewidths=0, label=label)
            ax.set(xlabel=x, ylabel=y, title=title)
            ax.spines[["top", "right"]].set_visible(False)
    ax.figure.legend(*ax.get_legend_handles_labels(), loc="outside right center", frameon=False, markerscale=3)
    save("trajectory", ax)


def cell_graph():
    adata = load("pbmc3k")
    si.tl.impute_gaegat(adata)
    sc.pp.neighbors(adata, use_rep="X_imputed")
    sc.tl.umap(adata)
    save("cell_graph", si.pl.cell_graph(adata, show=False))


if __name__ == "__main__":
    drawings = {picture: partial(tissue, picture) for picture in TISSUES}
    drawings |= {draw.__name__: draw for draw in (spillover, predictions, trajectory, cell_graph)}
    if unknown := set(sys.argv[1:]) - set(drawings):
        raise SystemExit(f"There is no picture {unknown.pop()!r}. Choose among {', '.join(drawings)}.")
    for picture in sys.argv[1:] or drawings:
        drawings[picture]()
