"""Speeds up the start and the exit of kernelgate's own processes that import PyTorch."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def freeze_gc() -> Iterator[None]:
    """Hides the objects created inside from the garbage collector, even at exit.

    Use it around imports: modules never become garbage, and scanning them is slow.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
