"""The notebook's installed packages: which of them nodes can be sent, and their copies."""
