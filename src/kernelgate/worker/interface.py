"""What the checks and the timing need of a worker, wherever it runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from kernelgate.build.built import Build
from kernelgate.coverage import Watched
from kernelgate.worker import transfer
from kernelgate.worker.protocol import EndSharing, IpcHandle, ReplyT, Request


class Worker(ABC):
    """Holds one model, and answers requests about it."""

    def __init__(self) -> None:
        self.builds: list[Build] = []
        self.compile_errors: list[str] = []  # the first message of each build that failed
        self.used_tf32 = self.has_tuned = False
        self.watched = Watched()

    @property
    def alive(self) -> bool:
        return True

    @abstractmethod
    def call(self, stage: str, request: Request[ReplyT]) -> ReplyT:
        """Raises `VerdictError` if the model fails. That ends the worker, unless it may refuse."""

    @abstractmethod
    def close(self, patience_s: float = 0) -> None:
        """Ends the worker. With `patience_s`, it first has that long to end by itself."""

    def receive(
        self, file: Path, handles: Sequence[IpcHandle], ask: Callable[[EndSharing], object]
    ) -> Any:
        """The tensors of the last `Call`."""
        return transfer.receive(file, handles, ask)

    def kill(self) -> None:
        """Starts to end the worker and returns at once, so that several can end together."""
        self.close()

    def paused(self) -> AbstractContextManager[None]:
        """Stops the worker, so that nothing it left running takes time from another's turn."""
        return nullcontext()
