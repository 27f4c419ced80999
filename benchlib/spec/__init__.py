"""Stage 1: a YAML file becomes validated configurations."""
