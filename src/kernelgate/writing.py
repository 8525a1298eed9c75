"""Writes a file whole or not at all."""

import os
import secrets
from pathlib import Path


def replace_whole(path: Path, data: bytes) -> None:
    # Not named by the process's number, which two runners on a shared folder can both have.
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
