"""Compares two versions of the same benchmarks, and decides which differences are regressions."""
