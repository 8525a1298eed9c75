"""Renders a record for people."""
