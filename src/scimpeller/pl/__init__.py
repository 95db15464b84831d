"""Plots. As in scanpy, each shows its figure and returns nothing, or with ``show=False`` returns its axes."""

from scimpeller.pl._coexpression import coexpression
from scimpeller.pl._compare import compare
from scimpeller.pl._domains import domains
from scimpeller.pl._dotplot import dotplot
from scimpeller.pl._evaluation import evaluation
from scimpeller.pl._graphs import cell_graph, paths
from scimpeller.pl._predictions import predictions
from scimpeller.pl._report import report
from scimpeller.pl._spatial_genes import spatial_genes
from scimpeller.pl._spillover import spillover

__all__ = [
    "cell_graph",
    "coexpression",
    "compare",
    "domains",
    "dotplot",
    "evaluation",
    "paths",
    "predictions",
    "report",
    "spatial_genes",
    "spillover",
]
