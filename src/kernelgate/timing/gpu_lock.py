"""One timing job on a card at a time, among all the users and containers that share a folder."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from kernelgate.errors import MachineError
from kernelgate.machine import choose_device

_USUAL_FOLDER = "/tmp/kernelgate-cards"


@contextmanager
def gpu_lock(wanted: str, say: Callable[[str], None]) -> Iterator[None]:
    """Comes before the first use of the card, where a job that waits would hold memory."""
    if choose_device(wanted) == "cpu":
        yield
        return
    with holding(f"GPU-{torch.cuda.get_device_properties().uuid}", say):
        yield


@contextmanager
def holding(card: str, say: Callable[[str], None]) -> Iterator[None]:
    """The lock is on a folder, which any user can open. The system frees it if its holder dies."""
    folder = Path(os.environ.get("KERNELGATE_LOCKS") or _USUAL_FOLDER)
    try:
        for path, mode in ((folder, 0o1777), (folder / card, 0o755)):
            with suppress(FileExistsError):
                path.mkdir(parents=True)
                path.chmod(mode)
        descriptor = os.open(folder / card, os.O_RDONLY)
    except OSError as error:
        raise MachineError(
            f"cannot lock the card in {folder}: {error.strerror}. "
            "Set KERNELGATE_LOCKS to a folder that all who time on this machine can write to."
        ) from None
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another job that is timing on {card}")
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
