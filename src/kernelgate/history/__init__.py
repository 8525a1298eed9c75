"""Nightly benchmark history, and the changes in it."""
