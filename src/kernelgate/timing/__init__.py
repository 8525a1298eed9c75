"""Times a candidate and its baselines in turns."""
