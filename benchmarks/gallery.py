"""Draw the docs' pictures of real data."""

from pathlib import Path

import matplotlib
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


def predictions():
    result = si.tl.predict_genes(load("xenium_brain"), reference=load("mop_500"))
    save("predictions", si.pl.predictions(result, show=False)[0, 0])


if __name__ == "__main__":
    PICTURES.mkdir(exist_ok=True)
    for picture, (name, genes) in TISSUES.items():
        adata = load(name)
        adata.var_names = [DLPFC.get(gene, gene) for gene in adata.var_names]
        sc.pp.normalize_total(adata)
        sc.pp.log1p(adata)
        si.tl.impute(adata)
        save(picture, si.pl.compare(adata, genes=[gene for gene in genes if gene in adata.var_names], show=False)[0, 0])
        if picture == "visium":
            save("report", si.pl.report(adata, groupby="label", show=False)[0, 0])
            save("paths", si.pl.paths(adata, cell=2, path_length=16, show=False))
    adata = load("pbmc3k")
    si.tl.impute_gaegat(adata)
    sc.pp.neighbors(adata, use_rep="X_imputed")
    sc.tl.umap(adata)
    save("cell_graph", si.pl.cell_graph(adata, show=False))
    predictions()
