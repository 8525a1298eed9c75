"""Stores nightly benchmark results, and finds the runs at which a time changed."""
