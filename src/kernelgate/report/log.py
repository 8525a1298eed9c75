"""Prints kernelgate's log to standard error: warnings, the stages, and the workers' output."""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kernelgate.text import harmless

_PROGRESS_EVERY_S = 10.0


class _Handler(logging.Handler):
    """Prints the records from `shown` upwards, and keeps the last of the others."""

    def __init__(self, shown: int) -> None:
        super().__init__()
        self._shown = shown
        self._unshown: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= self._shown:
            self._print(record.getMessage())
        else:
            self._unshown = [record.getMessage()]

    def show_progress(self, ended: threading.Event) -> None:
        while not ended.wait(_PROGRESS_EVERY_S):
            stages, self._unshown = self._unshown, []
            for stage in stages:
                self._print(f"... {stage}")

    def _print(self, text: str) -> None:
        with suppress(OSError, ValueError):
            print(harmless(text), file=sys.stderr, flush=True)


@contextmanager
def logging_to_stderr(verbosity: int, progress: bool = True) -> Iterator[None]:
    """Verbosity 1 shows each stage, and 2 the workers' output too.

    At 0, `progress` shows the current stage every ten seconds.
    """
    log, ended = logging.getLogger("kernelgate"), threading.Event()
    shown = (logging.WARNING, logging.INFO, logging.DEBUG)[min(verbosity, 2)]
    handler, level, propagate = _Handler(shown), log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(min(shown, logging.INFO))
    log.propagate = False  # a user's reference may have set up the root logger
    if progress:
        threading.Thread(target=handler.show_progress, args=[ended], daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate
