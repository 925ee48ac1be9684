"""Sessions, as the notebook sees them. A session is one long job, and each of its cells is a job inside it."""
