"""What runs on each node. Travels in the bundle, and imports nothing from the notebook side."""
