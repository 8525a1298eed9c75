"""Finds out, by running it, whether a candidate's output comes from a kernel of its own."""
