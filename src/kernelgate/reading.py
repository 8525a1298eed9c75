"""Reads a user's file up to a limit, and as text however their editor saved it."""

import codecs
from pathlib import Path

from kernelgate.errors import InputError

# What a copy from a web page or a word processor brings along.
_LOOKALIKES = str.maketrans({"\u00a0": " ", "\u2212": "-", "\u200b": None, "\ufeff": None})


def read_up_to(path: Path, limit_bytes: int) -> bytes:
    """One byte more, if the file is longer than that."""
    try:
        with path.open("rb") as file:
            return file.read(limit_bytes + 1)
    except OSError as error:
        raise InputError.at(path, None, f"cannot be read: {error.strerror}") from None


def decode(data: bytes) -> str:
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return text.translate(_LOOKALIKES)
