"""Predicting the genes that a panel lacks from a reference that has them. Arrays only; `model.py` is the entry."""
