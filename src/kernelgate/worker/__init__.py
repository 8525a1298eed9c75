"""Runs a candidate or a baseline in a process of its own."""
