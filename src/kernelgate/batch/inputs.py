"""Records the files and environment variables that a verdict depends on, with their digests."""

import glob
import hashlib
import os
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path

from kernelgate.batch.manifest import Entry
from kernelgate.credentials import redact, without_secrets
from kernelgate.record import Verdict
from kernelgate.worker.child.reads import (
    READS_SETTING,
    VARIABLE,
    Stamp,
    read_log,
    stamp_of,
    watch_reads,
)

Reads = set[tuple[str, Stamp]]

_INSTALLED = re.compile(r"(.*/(?:site|dist)-packages)/([^*]+)")
_NO_HEADER = re.compile(r"([^\s:]+): No such file or directory")
# The modules that each problem imports. A module is read only once, but later jobs need it too.
_imported: defaultdict[Path, Reads] = defaultdict(set)


@contextmanager
def recording_reads(problem: Path) -> Iterator[Reads]:
    """Yields a set that is filled on exit with what this process and its new workers have read."""
    reads: Reads = set()
    watch_reads()
    with tempfile.NamedTemporaryFile() as log:
        before = os.environ.copy()
        os.environ[READS_SETTING] = log.name
        try:
            yield reads
        finally:  # undo what a problem has set, so that the digests are of the batch's variables
            os.environ.clear()
            os.environ.update(before)
        reads.update(read_log(Path(log.name)))
    modules = {names.get("__file__") for names in _imported_modules()}
    _imported[problem] |= {read for read in reads if read[0] in modules}
    reads |= _imported[problem]


def digests_of(reads: Reads, entry: Entry, verdict: Verdict, root: str = "") -> dict[str, str]:
    """Returns a digest of each thing read. A file edited during the run gets one matching none.

    `root` is removed from the start of each path.
    """
    found = {pattern: digest_of(pattern, root) for pattern in _missing_headers(entry, verdict)}
    for path, stamp in sorted(reads, key=str):
        now = stamp_of(path)
        name = (now and _package_list(path)) or path
        if stamp and now and stamp != now:
            found[name] = "edited"
        elif now or not stamp:  # or else it was a temporary file
            found.setdefault(name, digest_of(name, root))
    return {
        redact(name.removeprefix(root).encode(errors="replace").decode()): one
        for name, one in found.items()
    }


def digest_of(name: str, root: str = "") -> str:
    """Returns the digest of a variable's value, a file's content, or a glob pattern's matches."""
    if name.startswith(VARIABLE):
        value = without_secrets(os.environ).get(name.removeprefix(VARIABLE))
        return _short_digest(value and redact(value))
    with suppress(OSError):
        if stamp := stamp_of(name):
            return _content_digest(name, stamp)
    matches = glob.glob(name, recursive=True)  # noqa: PTH207 (it is absolute)
    return _short_digest(sorted(m.removeprefix(root) for m in matches if "__pycache__" not in m))


def missed_elsewhere(verdict: Verdict, files: Mapping[str, str]) -> str | None:
    """Returns a file of this machine whose absence made another machine's evaluation fail."""
    said = " ".join(one.message for one in verdict.findings if one.severity == "error")
    nothing = _short_digest([])
    for name, digest in files.items():
        named = Path(name).name.removesuffix(".*") in said
        if named and digest == nothing != digest_of(name):
            return os.path.normpath(name)
    return None


def is_installed_elsewhere(name: str) -> bool:
    """Whether the file belongs to a Python environment that this machine does not have."""
    return bool((found := _INSTALLED.fullmatch(name)) and not Path(found[1]).is_dir())


def _short_digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


@lru_cache(maxsize=4096)
def _content_digest(path: str, stamp: Stamp) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _imported_modules() -> Iterator[dict[str, object]]:
    every = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    return (names for names in every if names.get("__spec__"))


def _missing_headers(entry: Entry, verdict: Verdict) -> Iterator[str]:
    """Yields a glob pattern for each path at which a missing header might be added later."""
    for finding in verdict.findings:
        beside = {entry.candidate.parent, Path(finding.file or entry.candidate).absolute().parent}
        for name in _NO_HEADER.findall(finding.message):
            yield from (glob.escape(str(folder / name)) for folder in beside)


def _package_list(path: str) -> str | None:
    """Returns the RECORD file of the package with this file. Its digest covers the package."""
    if found := _INSTALLED.fullmatch(path):
        top = "/".join(found[2].split("/")[:2])
        return _record_naming(Path(found[1]), top)
    return None


@cache
def _record_naming(site: Path, start: str) -> str | None:
    return next((name for name, text in _records(site).items() if f"\n{start}" in text), None)


@cache
def _records(site: Path) -> dict[str, str]:
    found = site.glob("*.dist-info/RECORD")
    return {str(path): "\n" + path.read_text("utf-8", "replace") for path in found}
