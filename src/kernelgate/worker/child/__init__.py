"""The worker's side of the process boundary: runs a model and answers requests."""
