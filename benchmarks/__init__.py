"""`make bench`: speed and memory, as ratios to a peer or the floor in the same run."""
