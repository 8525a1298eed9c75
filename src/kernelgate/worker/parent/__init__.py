"""The parent's side of the process boundary: starts workers and sends them requests."""
