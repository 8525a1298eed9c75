"""Reads and appends to a batch's results file, so that a killed batch can resume."""

import fcntl
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pydantic import ValidationError

from kernelgate.batch.job import Line
from kernelgate.errors import InputError, MachineError
from kernelgate.report.files import check_target
from kernelgate.text import harmless

_START = b'{"status":'
_MAX_LINE_BYTES = 1 << 28


class Results:
    """The open, locked results file. `latest` maps each id to its last line, without the details.

    A candidate might delete, replace or truncate the file, so an unnamed temporary copy is kept
    too.
    """

    def __init__(self, path: Path, files: ExitStack) -> None:
        self._path, self._files = path, files
        self.latest: dict[str, Line] = {}
        self._file = self._open()
        self._file.seek(0)
        lines = iter(lambda: self._file.readline(_MAX_LINE_BYTES), b"")
        for number, data in enumerate(lines, start=1):
            self._read(number, data)
        with self._writing():
            beside = path.parent if os.access(path.parent, os.W_OK) else None
            self._copy = files.enter_context(tempfile.TemporaryFile(dir=beside, buffering=0))  # noqa: SIM115
            self._file.seek(0)
            while data := self._file.read(1 << 20):
                _write(self._copy, data)
            self._last_state = _state(os.fstat(self._file.fileno()))

    def add(self, line: Line) -> None:
        self.repair()
        data = f"{line.model_dump_json()}\n".encode()
        with self._writing():
            _write(self._file, data)
            self._last_state = _state(os.fstat(self._file.fileno()))
            _write(self._copy, data)
            os.fsync(self._file.fileno())
        self._keep(line)

    def repair(self) -> None:
        """Restores the file from the copy, if something else has changed or removed it."""
        with self._writing():
            with suppress(FileNotFoundError):
                size = os.fstat(self._copy.fileno()).st_size
                if _state(found := self._path.stat()) == self._last_state and found.st_size == size:
                    return
            if not (self._path.exists() and self._is_at_path(self._file)):
                if self._path.is_file():
                    self._open().close()  # raises if another batch has locked it
                self._path.unlink(missing_ok=True)
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._file = self._open()
            self._file.truncate(0)
            self._copy.seek(0)
            shutil.copyfileobj(self._copy, self._file)
            self._file.flush()
            os.fsync(self._file.fileno())
            self._last_state = _state(os.fstat(self._file.fileno()))
        said = f"{self._path} was changed or removed while the batch ran, and was written again"
        print(harmless(said), file=sys.stderr)

    def _open(self) -> BinaryIO:
        file = self._files.enter_context(self._path.open("a+b"))
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError.at(self._path, None, "another batch is writing to it") from None
        except OSError:  # some network file systems have no locks
            pass
        return file

    def _is_at_path(self, file: BinaryIO) -> bool:
        return os.path.samestat(self._path.stat(), os.fstat(file.fileno()))

    def _read(self, number: int, data: bytes) -> None:
        ended = data.endswith(b"\n")
        try:
            if text := data.removeprefix("\ufeff".encode()).strip():
                self._keep(Line.model_validate_json(text))
        except ValidationError:
            if ended or len(data) == _MAX_LINE_BYTES or not _START.startswith(data[: len(_START)]):
                cause = "this is not a result of `kernelgate batch`. Remove the line, or use --out"
                raise InputError.at(self._path, number, cause) from None
            self._file.truncate(self._file.tell() - len(data))  # drop the incomplete last line
        else:
            if not ended:
                self._file.write(b"\n")
                self._file.flush()

    def _keep(self, line: Line) -> None:
        brief = {"results": (), "findings": (), "kernelbench": None}
        record = line.record and line.record.model_copy(update=brief)
        self.latest[line.id] = line.model_copy(update={"record": record})

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise MachineError(f"{self._path}: cannot be written: {error.strerror}") from None
        except InputError as error:
            raise MachineError(f"the results were replaced, and are lost: {error}") from None


def _write(file: BinaryIO, data: bytes) -> None:
    while data:
        data = data[os.write(file.fileno(), data) :]


def _state(found: os.stat_result) -> tuple[int, int, int]:
    return found.st_dev, found.st_ino, found.st_mtime_ns


@contextmanager
def open_results(path: Path) -> Iterator[Results]:
    check_target(path)
    if path.exists() and not path.is_file():
        raise InputError.at(path, None, "the results need a plain file, which is read to resume")
    with ExitStack() as files:
        results = Results(path, files)
        try:
            yield results
        finally:
            results.repair()
