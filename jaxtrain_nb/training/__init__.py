"""What user code calls inside a job. Travels in the bundle."""
