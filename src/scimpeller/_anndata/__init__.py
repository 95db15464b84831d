"""From AnnData objects to checked arrays, and from results back to AnnData."""
