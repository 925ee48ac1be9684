"""Ranks on plain machines, for the SSH and Slurm backends."""
