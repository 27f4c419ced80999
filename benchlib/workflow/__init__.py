"""The seam between the stages and Snakemake."""
