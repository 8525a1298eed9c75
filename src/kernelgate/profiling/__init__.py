"""Collects the figures that explain a kernel's time: counters, memory, launches and energy."""
