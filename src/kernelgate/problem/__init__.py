"""Defines a `Problem`, which every loader produces, and the tools to run a model on it."""
