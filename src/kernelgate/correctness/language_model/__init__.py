"""Checks that a whole language model gives the same bits, however its prompt is run."""
