"""The recipes: `fit` and `predict`, and the papers' own objectives."""
