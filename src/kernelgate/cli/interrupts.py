"""Turns Ctrl-C and SIGTERM into a `KeyboardInterrupt` after which a command can still clean up."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition, Timer
from types import FrameType

# An exception in these leaves the lock held. A thread that then ends a future would wait for ever.
_HOLDING_A_LOCK = (Condition.__enter__.__code__, Condition.__exit__.__code__)
_RETRY_S = 0.01


@contextmanager
def interruptible() -> Iterator[None]:
    """Handles SIGTERM like Ctrl-C, so that a cancelled job also writes its verdict."""
    numbers = [signal.SIGTERM]
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a background job ignores it
        numbers.append(signal.SIGINT)
    usual = {number: signal.signal(number, _interrupt) for number in numbers}
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)


def _interrupt(number: int, frame: FrameType | None) -> None:
    if not (frame and frame.f_code in _HOLDING_A_LOCK):
        raise KeyboardInterrupt
    Timer(_RETRY_S, os.kill, (os.getpid(), number)).start()
