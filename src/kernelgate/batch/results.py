"""Reads and appends to a batch's results file, so that a killed batch can resume."""

import fcntl
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pydantic import ValidationError

from kernelgate.batch.job import Line
from kernelgate.errors import InputError, MachineError
from kernelgate.record import Status
from kernelgate.report.files import check_target
from kernelgate.text import harmless

_START = b'{"status":'
_NOT_RUN = _START + b'"not_run"'
_ID = re.compile(rb',"version":1,"id":("(?:[^"\\]|\\.)*"),"key":"')
_MAX_LINE_BYTES = 1 << 28
_NO_RESULT = "this is not a result of `kernelgate batch`. Remove the line, or use --out"


class _Unread(NamedTuple):
    """The place of a line that has the form of a result, and has not been parsed yet."""

    number: int
    offset: int
    size: int
    has_verdict: bool


class Results(Mapping[str, Line]):
    """The open, locked results file. It maps each id to its last line, without the details.

    A line is parsed when it is first asked for, since parsing all would delay the first verdict.
    A candidate might delete, replace or truncate the file, so an unnamed temporary copy is kept
    too.
    """

    def __init__(self, path: Path, files: ExitStack) -> None:
        self._path, self._files = path, files
        self._latest: dict[str, Line | _Unread] = {}
        self._file = self._open()
        self._file.seek(0)
        lines, offset = iter(lambda: self._file.readline(_MAX_LINE_BYTES), b""), 0
        for number, data in enumerate(lines, start=1):
            if name := _id_of(data):
                has_verdict = not data.startswith(_NOT_RUN)
                self._latest[name] = _Unread(number, offset, len(data), has_verdict)
            else:
                self._read(number, data)
            offset += len(data)
        with self._writing():
            beside = path.parent if os.access(path.parent, os.W_OK) else None
            self._copy = files.enter_context(tempfile.TemporaryFile(dir=beside, buffering=0))  # noqa: SIM115
            _copy_all(self._file, self._copy)
            self._last_state = _state(os.fstat(self._file.fileno()))

    def __getitem__(self, name: str) -> Line:
        if isinstance(found := self._latest[name], Line):
            return found
        data = os.pread(self._copy.fileno(), found.size, found.offset)
        try:
            return self._keep(Line.model_validate_json(data))
        except ValidationError:
            raise InputError.at(self._path, found.number, _NO_RESULT) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._latest)

    def __len__(self) -> int:
        return len(self._latest)

    def has_verdict(self, name: str) -> bool:
        if isinstance(found := self._latest.get(name), Line):
            return found.status is not Status.NOT_RUN
        return found is not None and found.has_verdict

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
        file = self._files.enter_context(self._path.open("a+b", buffering=1 << 20))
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
                raise InputError.at(self._path, number, _NO_RESULT) from None
            self._file.truncate(self._file.tell() - len(data))  # drop the incomplete last line
        else:
            if not ended:
                self._file.write(b"\n")
                self._file.flush()

    def _keep(self, line: Line) -> Line:
        brief = {"results": (), "findings": (), "kernelbench": None}
        record = line.record and line.record.model_copy(update=brief)
        self._latest[line.id] = kept = line.model_copy(update={"record": record})
        return kept

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise MachineError(f"{self._path}: cannot be written: {error.strerror}") from None
        except InputError as error:
            raise MachineError(f"the results were replaced, and are lost: {error}") from None


def _id_of(data: bytes) -> str | None:
    """Returns the id of a whole line as `add` writes it, without parsing the rest."""
    if data.startswith(_START) and data.endswith(b"}\n") and (found := _ID.search(data)):
        with suppress(ValueError):
            return str(json.loads(found[1].decode()))
    return None


def _copy_all(file: BinaryIO, copy: BinaryIO) -> None:
    with suppress(OSError):  # the kernel's copy is faster, but not every file system has it
        while os.copy_file_range(file.fileno(), copy.fileno(), 1 << 30, copy.tell()):
            pass
    file.seek(copy.tell())
    while data := file.read(1 << 20):
        _write(copy, data)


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
