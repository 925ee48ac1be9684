"""A session on its nodes: one long job whose workers run cell after cell. `worker/` is the worker's part."""
