"""Judges a candidate's outputs, in a process where its code does not run."""
