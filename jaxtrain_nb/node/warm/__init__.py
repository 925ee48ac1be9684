"""Warm nodes: an allocation that runs one ordinary job after another, each in fresh workers."""
