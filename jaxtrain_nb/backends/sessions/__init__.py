"""What reaches a session's ranks the same way on every backend, through that backend's pipe."""
