"""Trials whose ranks lie on several nodes of a Slurm job."""
