"""Writes the site into a folder that may also hold the user's own files.

The first line of each written file is a marker with the file's name. Only a file with the right
marker is replaced or removed, so a renamed copy is kept.
"""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

from kernelgate.errors import InputError, MachineError
from kernelgate.writing import replace_whole

INDEX, PAGES, ASSETS = "index.html", "specs", "assets"

_LONGEST_STEM = 48


def safe_name(name: str) -> str:
    """Returns a file name or anchor for `name`. A hash keeps similar names distinct."""
    stem = re.sub(r"[^a-z0-9_]+", "-", name.lower())[:_LONGEST_STEM].strip("-")
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:10]
    return f"{stem or 'page'}-{digest}"


def replace_files(out: Path, files: Mapping[str, str]) -> None:
    try:
        _refuse_to_overwrite(out, files)
        earlier = [f"{sub}/{path.name}" for sub in (PAGES, ASSETS) for path in out.glob(f"{sub}/*")]
        # Write atomically: a file left empty by a full disk would be mistaken for the user's.
        # The index comes last, so that it never links to a page that is not there yet.
        for name in sorted(files, key=lambda name: name == INDEX):
            replace_whole(out / name, _marker(name) + files[name].encode(errors="replace"))
        for name in earlier:
            if name not in files and _is_ours(out, name):
                (out / name).unlink()
    except OSError as error:
        raise MachineError(f"{out}: cannot be written: {error.strerror}") from None


def _refuse_to_overwrite(out: Path, files: Mapping[str, str]) -> None:
    advice = "Give `--out` another folder."
    for folder in (*out.parents, out, out / PAGES, out / ASSETS):
        if _is_taken(folder) and not folder.is_dir():
            raise InputError.at(folder, None, f"it is not a folder. {advice}")
    for name in files:
        if _is_taken(out / name) and not _is_ours(out, name):
            raise InputError.at(
                out / name, None, f"it is not part of a report, so it was not replaced. {advice}"
            )


def _is_taken(path: Path) -> bool:
    return path.is_symlink() or path.exists()


def _is_ours(out: Path, name: str) -> bool:
    path, marker = out / name, _marker(name).rstrip()
    if path.is_symlink() or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return file.read(len(marker)) == marker
    except PermissionError:
        return False


def _marker(name: str) -> bytes:
    text = f"`kernelgate report` wrote {name}, and will replace it."
    line = f"<!-- {text} -->" if name.endswith(".html") else f"/* {text} */"
    return f"{line}\n".encode(errors="replace")
