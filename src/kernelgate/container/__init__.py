"""Builds a Dockerfile and runs a command in the image, with the checkout and a GPU.

This package and its imports use only the standard library, so that a GPU runner needs nothing but
`pip install --no-deps`. docs/runners.md lists the settings.
"""
