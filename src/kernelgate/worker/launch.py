"""How a worker process is started. This part of the protocol imports without PyTorch."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

# -P: a `random.py` in the user's folder must not shadow the real one.
WORKER = (sys.executable, "-P", "-u", "-m", "kernelgate.worker.child")


@dataclass(frozen=True)
class LaunchRequest:
    """A `wrapper`, such as compute-sanitizer, gets a new Python to run in place of a fork."""

    folder: Path
    environment: Mapping[str, str]
    wrapper: Sequence[str]
