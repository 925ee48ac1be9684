"""What runs on a Ray cluster: the driver, the actors, and a supervisor beside each."""
