"""Checks that a machine has what kernelgate needs, and says how to fix what is missing."""
