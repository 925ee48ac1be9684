"""A session's worker: it connects JAX once, and runs cell after cell among the same variables."""
