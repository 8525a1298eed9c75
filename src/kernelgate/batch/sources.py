"""Stores the source text of a manifest in files, so that findings and commands can name them."""

import hashlib
import secrets
from contextlib import suppress
from pathlib import Path

from kernelgate.errors import MachineError


def sources_folder(results: Path) -> Path:
    return results.parent.resolve() / f"{results.stem}.sources"


def short_digest(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()[:20]


def source_path(folder: Path, role: str, source: bytes) -> Path:
    """Returns a path that depends only on the text, so that a resumed batch finds the same one."""
    return folder / f"{short_digest(source)}/{role}.py"


def write_source(path: Path, source: bytes) -> None:
    """Writes the file unless it is right. It is not synced, since each run checks it again."""
    with suppress(OSError):
        if path.read_bytes() == source:
            return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        (draft := path.with_name(f".{secrets.token_hex(8)}.draft")).write_bytes(source)
        draft.replace(path)
    except OSError as error:
        raise MachineError(f"{path}: cannot be written: {error.strerror}") from None
