"""Runs the stages for one candidate in order, and collects their verdicts."""
