"""The library that every front end calls."""
