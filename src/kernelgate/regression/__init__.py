"""Compares two git revisions of a kernel, and finds the commit that made it slower."""
