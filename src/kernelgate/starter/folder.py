"""Adds files to a user's folder, and never changes a file that already exists."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kernelgate.errors import InputError
from kernelgate.reading import decode, read_up_to

_LIMIT_BYTES = 1 << 20


@dataclass
class Folder:
    root: Path
    written: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)

    def has(self, name: str) -> bool:
        """Returns whether the name exists. A broken symbolic link counts as existing."""
        return os.path.lexists(self.root / name)

    def text_of(self, name: str) -> str:
        """Returns the file's text, or "" if it is not a regular file."""
        path = self.root / name
        return decode(read_up_to(path, _LIMIT_BYTES)) if os.path.isfile(path) else ""  # noqa: PTH113

    def differs(self, name: str, text: str) -> bool:
        own = self.text_of(name).splitlines()
        return self.has(name) and own != decode(text.encode()).splitlines()

    def add(self, name: str, text: str) -> bool:
        """Writes the file unless it exists. Returns whether it was written."""
        path = self.root / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            created = _create(path, text.encode())
        except OSError as error:
            cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise InputError(f"{path} cannot be written: {error.filename}: {cause}") from None
        (self.written if created else self.kept).append(name)
        return created

    def add_together(self, files: Mapping[str, str]) -> list[str]:
        """Adds files that refer to each other. Returns the missing ones that it did not add.

        If one of them already exists with different content, none is added.
        """
        if any(self.differs(name, text) for name, text in files.items()):
            self.kept += filter(self.has, files)
            return [name for name in files if not self.has(name)]
        for name, text in files.items():
            self.add(name, text)
        return []


def _create(path: Path, data: bytes) -> bool:
    """Creates the file. Returns False if the name exists; the OS checks that atomically."""
    try:
        file = path.open("xb")
    except FileExistsError:
        return False
    try:
        with file:
            file.write(data)
    except BaseException:
        path.unlink()  # otherwise the next run would keep the incomplete file
        raise
    return True
