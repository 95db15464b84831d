"""Molecules that segmentation gave to the wrong cell: the evidence for them, and their removal."""
