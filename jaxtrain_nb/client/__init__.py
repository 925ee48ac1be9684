"""Submitting, finding and handling jobs, with no notebook needed."""
