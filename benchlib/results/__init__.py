"""Stage 4: records become the two CSV tables."""
