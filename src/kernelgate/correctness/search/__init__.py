"""Searches a spec's domain for a failure, and replays the failures that were saved."""
