"""The notebook's side of `node/relay.py`, for SSH hosts, login nodes and pods alike."""
