"""Runs each build command once in a run, in a worker of its own."""

import fcntl
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path

from kernelgate.build.built import Build
from kernelgate.build.command import Command
from kernelgate.record import VerdictError
from kernelgate.settings import Settings
from kernelgate.worker.parent.process import ProcessWorker
from kernelgate.worker.protocol import RunCommand

_log = logging.getLogger("kernelgate")

# One at a time: each takes all the cores, and two may write to the same files.
_lock = threading.Lock()
_done: dict[tuple[Command, datetime], tuple[Build, ...] | VerdictError] = {}


def build_once(command: Command, settings: Settings) -> tuple[Build, ...]:
    """A verdict stands for the rest of the run. After a fault of the machine it is tried again."""
    key = command, settings.started
    with _lock:
        if key not in _done:
            _log.info("running the build command of %s", command.spec)
            with _folder_lock(command.folder), closing(ProcessWorker(settings.limits)) as worker:
                try:
                    worker.call("build", RunCommand(command, settings.device))
                    _done[key] = tuple(worker.builds)
                except VerdictError as error:
                    _done[key] = error
    if isinstance(outcome := _done[key], VerdictError):
        raise VerdictError(outcome.verdict.status, *outcome.verdict.findings)
    return outcome


@contextmanager
def _folder_lock(folder: Path) -> Iterator[None]:
    """Another run, or a process of pytest-xdist, may be building here. The wait is not timed."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # not every file system locks a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
