"""Tools: imputation, saved models, genes from a reference, and evaluation."""

from scimpeller.tl._evaluate import evaluate
from scimpeller.tl._fit import fit
from scimpeller.tl._impute import impute, impute_gaegat, impute_impeller
from scimpeller.tl._neighbors import impute_neighbors
from scimpeller.tl._predict_genes import predict_genes

__all__ = ["evaluate", "fit", "impute", "impute_gaegat", "impute_impeller", "impute_neighbors", "predict_genes"]
