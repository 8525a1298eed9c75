"""Runs the stages in order, and gathers their verdicts."""
