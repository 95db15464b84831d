"""Statistics that answer questions about genes and tissue, on arrays."""
