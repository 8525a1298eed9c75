"""Collects the figures that explain a time: counters, memory, launches and energy."""
