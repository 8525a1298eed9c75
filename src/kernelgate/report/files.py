"""Writes JSON or Markdown output files atomically."""

import os
from pathlib import Path

from kernelgate.errors import InputError, MachineError
from kernelgate.writing import replace_whole


def check_target(path: Path) -> None:
    """Raises if `path` cannot be written, so that a command fails before it does its work."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError.at(path, None, f"its folder cannot be created: {error.strerror}") from None
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError.at(path, None, "it cannot be written")


def write_whole(path: Path, text: str) -> None:
    try:
        if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
            path.write_text(text + "\n", encoding="utf-8")
            return
        replace_whole(path.resolve(), f"{text}\n".encode())
    except OSError as error:
        raise MachineError(f"{path}: cannot be written: {error.strerror}") from None
