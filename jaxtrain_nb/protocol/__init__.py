"""What the notebook and the nodes agree on: records, requests, settings and errors."""
