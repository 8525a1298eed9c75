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

# Commands run one at a time: each uses all the cores, and two may write to the same files.
_lock = threading.Lock()
_done: dict[tuple[Command, datetime], tuple[Build, ...] | VerdictError] = {}


def build_once(command: Command, settings: Settings) -> tuple[Build, ...]:
    """Runs the command the first time, and afterwards repeats its builds or its `VerdictError`.

    A `MachineError` is not remembered, so the next call tries again.
    """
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
    """Locks the folder, since another run or a pytest-xdist process may be building in it.

    The wait does not count towards the build's time limit.
    """
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # not every file system locks a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
