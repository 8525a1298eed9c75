"""Builds the image of a checkout."""

import hashlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kernelgate.container.engine import Engine
from kernelgate.errors import InputError, MachineError

_FROM_ENVIRONMENT = ("KERNELGATE_BASE_IMAGE", "KERNELGATE_SOURCE")
_READS_CONTEXT = re.compile(rb"^\s*(COPY|ADD)\s|--mount", re.IGNORECASE | re.MULTILINE)
PATIENCE_S = 6  # GitHub kills a cancelled step after 10 s


@dataclass(frozen=True)
class Image:
    checkout: Path
    dockerfile: Path
    arguments: Sequence[str]

    def __post_init__(self) -> None:
        if not self.dockerfile.is_file():
            raise InputError(
                f"{self.dockerfile}: no such file. `kernelgate init` writes a Dockerfile, "
                "and --file names another."
            )
        for one in self.arguments:
            if not re.match(r"\w+=", one):
                raise InputError(f"--build-arg takes NAME=VALUE, not {one!r}")

    @property
    def tag(self) -> str:
        """One for each checkout and Dockerfile, so that runners never start each other's image."""
        places = b"\0".join([bytes(self.checkout), bytes(self.dockerfile.resolve())])
        return f"localhost/kernelgate:{hashlib.sha256(places).hexdigest()[:12]}"

    def build(self, engine: Engine) -> None:
        # Given only a name, the engine reads the value from its environment. The last one counts.
        arguments = [*filter(os.environ.get, _FROM_ENVIRONMENT), *self.arguments]
        with tempfile.TemporaryDirectory(prefix="kernelgate-") as empty:
            # Docker's older builder is sent the whole context, even if nothing is copied from it.
            context = (
                self.checkout if _READS_CONTEXT.search(self.dockerfile.read_bytes()) else empty
            )
            command = [
                *(engine.program, "build", f"--file={self.dockerfile}"),
                *(f"--build-arg={one}" for one in arguments),
                *(f"--tag={self.tag}", str(context)),
            ]
            if _run_builder(engine, command):
                raise MachineError(
                    f"{engine.program} could not build the image: see its output above."
                )


def _run_builder(engine: Engine, command: Sequence[str]) -> int:
    # Standard output is kept for the command in the container. In a process session of its own, the
    # builder gets no signal from the terminal.
    builder = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=sys.stderr, start_new_session=True
    )
    try:
        return builder.wait()
    except KeyboardInterrupt:
        # On a signal, Podman leaves the current step running. If that step fails, it cleans up.
        deadline = time.monotonic() + PATIENCE_S
        while engine.podman and builder.poll() is None and time.monotonic() < deadline:
            _kill_steps(builder.pid)
            time.sleep(0.1)
        builder.terminate()
        with suppress(subprocess.TimeoutExpired):
            builder.wait(2)
        builder.kill()
        raise


def _kill_steps(pid: int) -> None:
    """Kills each descendant of this process that is process 1 of a container."""
    with suppress(OSError):  # a process may end at any moment
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, listing.read_text().split()):
                if re.search(rb"^NSpid:.*\t1$", Path(f"/proc/{child}/status").read_bytes(), re.M):
                    os.kill(child, signal.SIGKILL)
                else:
                    _kill_steps(child)
