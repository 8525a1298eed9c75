"""Checks a candidate's outputs against the reference, outside the candidate's own process."""
