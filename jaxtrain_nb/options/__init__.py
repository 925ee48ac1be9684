"""One definition of each option, and where values come from."""
