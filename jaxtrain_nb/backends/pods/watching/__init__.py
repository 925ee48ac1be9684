"""Follows a job through what the cluster shows and its pods say, and decides how it has ended."""
