"""A job's records on disk, and the pure fold over them."""
