"""Merges the files of a suite's parts into one record, and into one check of the history."""
