"""Reads specs and problem files, and draws their trials."""
