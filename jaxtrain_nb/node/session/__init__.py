"""A session on its nodes: one long job whose workers run cell after cell. `rank/session/` is the worker."""
