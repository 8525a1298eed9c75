"""Shortens the start and the end of a process of our own that imports PyTorch."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def freeze_gc() -> Iterator[None]:
    """What is imported inside is never garbage, so the collector need not walk it, even at exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
