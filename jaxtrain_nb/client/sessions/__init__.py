"""Sessions, as the notebook sees them: one long job, with each cell a job inside it."""
