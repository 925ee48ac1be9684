"""What runs on each node: a supervisor, the leader among them, and the user's process below."""
