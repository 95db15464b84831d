"""Impeller (Duan et al. 2024): learnable path operators over a spatial and a gene graph."""
