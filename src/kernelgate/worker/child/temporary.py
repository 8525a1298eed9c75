"""Gives a worker its own folder for temporary files, which its supervisor removes."""

import getpass
import os
import re
import tempfile
from pathlib import Path

_INDUCTOR_CACHE = "TORCHINDUCTOR_CACHE_DIR"


def make_folder() -> "tempfile.TemporaryDirectory[str]":
    """Creates the folder under TMPDIR. Its name is short, because socket paths are limited."""
    tempfile.tempdir = None
    os.environ.setdefault(_INDUCTOR_CACHE, str(inductor_cache()))  # it must outlive the worker
    return tempfile.TemporaryDirectory(prefix="kg-", ignore_cleanup_errors=True)


def use_folder(folder: str) -> None:
    """Makes this process and its children put their temporary files in `folder`."""
    tempfile.tempdir = folder
    os.environ.update({name: folder for name in ("TEMP", "TMP") if name in os.environ})
    os.environ["TMPDIR"] = folder


def inductor_cache() -> Path:
    """Returns torch.compile's cache folder, without the slow import of the compiler."""
    if chosen := os.environ.get(_INDUCTOR_CACHE):
        return Path(chosen).absolute()
    try:
        user = re.sub(r'[\\/:*?"<>|]', "_", getpass.getuser())
    except (KeyError, OSError):
        user = f"uid_{os.getuid()}"
    return Path(tempfile.gettempdir(), f"torchinductor_{user}")
