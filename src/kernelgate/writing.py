"""Writes a file atomically, so that a reader never sees a partly written file."""

import os
import secrets
from pathlib import Path


def replace_whole(path: Path, data: bytes) -> None:
    # A random name, not the process ID: two machines that share a folder can have the same ID.
    draft = path.with_name(f".{secrets.token_hex(8)}.draft")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
