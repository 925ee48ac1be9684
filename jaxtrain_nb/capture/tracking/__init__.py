"""What the notebook remembers between jobs: what it assigned, what it sent, and what the ranks hold."""
