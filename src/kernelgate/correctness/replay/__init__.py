"""Writes a failed trial, and a script that reruns it without kernelgate, for `--save`."""
