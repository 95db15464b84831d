"""The counts: their storage in blocks, their scale, and the splitting of their molecules."""
