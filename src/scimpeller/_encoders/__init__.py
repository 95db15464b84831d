"""The networks that turn features and graphs into an embedding, and their training."""
