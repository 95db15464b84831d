"""What a gene does in one cell or patch, which a low-rank model misses. `apply.py` has the equation."""
