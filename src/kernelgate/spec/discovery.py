"""Finds the spec files in a folder and its subfolders, without importing PyTorch."""

import os
import re
import textwrap
from collections.abc import Iterable
from pathlib import Path

from kernelgate.errors import InputError
from kernelgate.reading import decode, read_up_to
from kernelgate.spec.document import Document

_SUFFIXES = (".yaml", ".yml")
_SEARCHED_BYTES = 1 << 18
_NAMES_PYTHON_FILE = re.compile(r"^\W{0,5}reference\W*:.*\.py\b", re.MULTILINE)
_KEYS = ("reference", "candidate", "inputs", "cases")
_SPEC_KEY = re.compile(rf"(?:^|[{{,])\W{{0,5}}({'|'.join(_KEYS)})\W*:", re.MULTILINE)


def specs_in(folder: Path) -> list[Path]:
    """Returns every YAML file in `folder`, and in each subfolder that holds specs.

    Symbolic links are followed. Hidden folders and virtual environments are skipped.
    """
    if not folder.is_dir():
        return []
    found, seen = [], {folder.resolve()}
    for name, subfolders, _ in os.walk(folder, onerror=_refuse, followlinks=True):
        here = Path(name)
        if here == folder or holds_specs(here):
            found += _yaml_files(here)
        listed, subfolders[:] = sorted(subfolders), []
        for subfolder in listed:
            path = (here / subfolder).resolve()
            if not (subfolder.startswith(".") or path in seen or (path / "pyvenv.cfg").exists()):
                seen.add(path)
                subfolders.append(subfolder)
    return sorted(found)


def holds_specs(folder: Path) -> bool:
    """Returns whether any YAML file in the folder looks like a spec.

    All of its YAML files then count as specs, so that a broken one is reported and not skipped.
    """
    return any(_looks_like_spec(path) for path in _yaml_files(folder) if path.is_file())


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and not path.name.startswith(".")


def require_distinct_names(specs: Iterable[Path]) -> None:
    """Refuses two specs with the same file name, since the history identifies a spec by it."""
    first: dict[str, Path] = {}
    for path in specs:
        if first.setdefault(path.stem, path).resolve() != path.resolve():
            cause = f"it has the same name as {first[path.stem]}. Rename one of the two files"
            raise InputError.at(path, None, cause)


def _yaml_files(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if is_yaml(path) and not path.is_dir()]


def _looks_like_spec(path: Path) -> bool:
    """Returns whether the file has two keys of a spec, or a `reference` to a Python file.

    One key is not enough, since other YAML may have a line like `reference: image:latest`.
    """
    text = "\n".join(decode(read_up_to(path, _SEARCHED_BYTES)).splitlines())
    if not any(key in text for key in _KEYS):
        return False
    try:
        value = Document.read(path).value
    except InputError:
        # The file does not parse, so search its least indented lines for the keys.
        text = textwrap.dedent(text.strip("\n{}"))
        return bool(_NAMES_PYTHON_FILE.search(text)) or len(set(_SPEC_KEY.findall(text))) > 1
    if not isinstance(value, dict):
        return False
    return ".py" in str(value.get("reference")) or len(value.keys() & _KEYS) > 1


def _refuse(error: OSError) -> None:
    raise InputError.at(
        Path(error.filename), None, f"cannot be searched for specs: {error.strerror}"
    )
