"""Formats results for people: terminal text, Markdown and a static site."""
