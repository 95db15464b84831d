"""Preprocessing: spillover, graphs, regulatory states and count splitting."""

from scimpeller.pp._gene_graph import gene_graph
from scimpeller.pp._ltmg import ltmg
from scimpeller.pp._remove_spillover import remove_spillover
from scimpeller.pp._spatial_graph import spatial_graph
from scimpeller.pp._split_counts import split_counts

__all__ = ["gene_graph", "ltmg", "remove_spillover", "spatial_graph", "split_counts"]
