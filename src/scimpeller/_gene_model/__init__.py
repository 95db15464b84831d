"""From the embedding to each gene's expected counts: regression, tests, refinement, normalising and scoring."""
