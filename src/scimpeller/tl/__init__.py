"""Tools: imputation, saved models, genes from a reference, answers to common questions, and evaluation."""

from scimpeller.tl._coexpression import coexpression
from scimpeller.tl._domains import domains
from scimpeller.tl._evaluate import evaluate
from scimpeller.tl._fit import fit
from scimpeller.tl._impute import impute, impute_gaegat, impute_impeller
from scimpeller.tl._neighbors import impute_neighbors
from scimpeller.tl._predict_genes import predict_genes
from scimpeller.tl._spatial_genes import spatial_genes

__all__ = [
    "coexpression",
    "domains",
    "evaluate",
    "fit",
    "impute",
    "impute_gaegat",
    "impute_impeller",
    "impute_neighbors",
    "predict_genes",
    "spatial_genes",
]
