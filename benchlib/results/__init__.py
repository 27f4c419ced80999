"""Stage 4: records become CSV tables."""
