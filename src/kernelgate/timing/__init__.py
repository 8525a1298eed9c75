"""Times a candidate and its baselines in alternating turns, so that drift affects all alike."""
