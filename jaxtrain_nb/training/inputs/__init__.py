"""How data reaches the devices, for `jt.batches` and `jt.shard`, and the checks on its way."""
