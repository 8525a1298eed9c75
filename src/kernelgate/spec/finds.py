"""Reads and writes the files of finds, which lie in the folder `SPEC_FILE.finds` beside a spec."""

import json
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from kernelgate.errors import InputError, unknown
from kernelgate.finds import Find
from kernelgate.spec.document import Document
from kernelgate.writing import replace_whole

_FOLDER_SUFFIX = ".finds"
_VERSION = 1
_HEAD = "# A kernel failed on this draw of `kernelgate fuzz`. Every check of the spec replays it."


@dataclass(frozen=True, eq=False)
class FindFile:
    find: Find
    document: Document

    @property
    def path(self) -> Path:
        return self.document.path


def files_of(spec: Path) -> list[Path]:
    """Returns every file of the folder that is not hidden, so that a renamed one still counts."""
    folder = _folder_of(spec)
    try:
        if folder.exists() or folder.is_symlink():
            next(folder.iterdir(), None)  # `glob` would take an unreadable folder for an empty one
        return sorted(folder.glob("[!.]*"))
    except OSError as error:
        raise InputError.at(folder, None, f"cannot be read: {error.strerror}") from None


def folders_without_spec(beside: Path) -> list[Path]:
    """Returns the folders of finds that were left behind when their spec was renamed."""
    folders = sorted(beside.parent.glob(f"[!.]*{_FOLDER_SUFFIX}"))
    return [one for one in folders if not one.with_suffix("").exists() and any(one.glob("[!.]*"))]


def read_find(path: Path) -> FindFile:
    document = Document.read(path)
    if not isinstance(document.value, dict) or "version" not in document.value:
        raise document.error((), "it is not a find, which is a mapping with the key `version`")
    given = dict(document.value)
    if (version := given.pop("version")) != _VERSION or version is True:
        cause = f"this kernelgate reads version {_VERSION}, not {version!r:.40}"
        raise document.error(("version",), cause)
    for key in (key for key in given if key not in Find.model_fields):
        raise document.error((key,), unknown("key", key, Find.model_fields))
    if isinstance(names := given.get("probes"), list):  # as a person would write them
        given["probes"] = dict.fromkeys(map(str, names), "")
    try:
        return FindFile(Find.model_validate(given), document)
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "missing":
            raise document.error((), f"the key `{first['loc'][0]}` is missing") from None
        cause = f"{first['msg'].replace('Input should', 'must')} (it is {first['input']!r:.60})"
        raise document.error(first["loc"], cause) from None


def write_find(spec: Path, find: Find) -> Path:
    """Raises `OSError`. The required keys come last, so that a file that is cut off is refused."""
    values = {"version": _VERSION, "device": find.device, "checksum": find.checksum}
    given = (values | find.model_dump()).items()
    lines = (
        f"{key}: {json.dumps(one, ensure_ascii=False)}" for key, one in given if one is not None
    )
    path = _folder_of(spec) / find.file_name
    replace_whole(path, "\n".join([_HEAD, *lines, ""]).encode())
    return path


def _folder_of(spec: Path) -> Path:
    return spec.with_name(spec.name + _FOLDER_SUFFIX)
