"""Gives a worker a folder of its own for temporary files, which its keeper removes."""

import getpass
import os
import re
import tempfile
from pathlib import Path

_INDUCTOR_CACHE = "TORCHINDUCTOR_CACHE_DIR"


def make_folder() -> "tempfile.TemporaryDirectory[str]":
    """In the folder that the environment names. The name is short, as a socket's path must be."""
    tempfile.tempdir = None
    os.environ.setdefault(_INDUCTOR_CACHE, str(inductor_cache()))  # which must outlast the worker
    return tempfile.TemporaryDirectory(prefix="kg-", ignore_cleanup_errors=True)


def use_folder(folder: str) -> None:
    """For this process and for those that it starts."""
    tempfile.tempdir = folder
    os.environ.update({name: folder for name in ("TEMP", "TMP") if name in os.environ})
    os.environ["TMPDIR"] = folder


def inductor_cache() -> Path:
    """Where torch.compile keeps it. Asking PyTorch would import the compiler, which is slow."""
    if chosen := os.environ.get(_INDUCTOR_CACHE):
        return Path(chosen).absolute()
    try:
        user = re.sub(r'[\\/:*?"<>|]', "_", getpass.getuser())
    except (KeyError, OSError):
        user = f"uid_{os.getuid()}"
    return Path(tempfile.gettempdir(), f"torchinductor_{user}")
