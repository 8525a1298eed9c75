"""The build cache: one folder for each key, which is used only while its checksum holds."""

import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple
from pathlib import Path

from filelock import FileLock

from kernelgate.build.built import Build
from kernelgate.build.diagnostics import CompileError, Diagnostic, read_resources
from kernelgate.build.ninja import LIBRARY, compile_in
from kernelgate.build.recipe import Recipe
from kernelgate.errors import MachineError
from kernelgate.writing import replace_whole

LOG = "build.log"
_CHECKSUM = "checksum"
FAILURES_SETTING = "_KERNELGATE_FAILURES"

# Fills a folder from a recipe and its key, and returns what the compilers printed.
Builder = Callable[[Path, Recipe, str], str]


class Observer:
    """Told of this process's builds. A worker puts in one that tells its parent."""

    def compiling(self, active: bool) -> None:
        pass

    def obtained(self, build: Build) -> None:
        pass


observer = Observer()


def cache_folder() -> Path:
    if chosen := os.environ.get("KERNELGATE_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kernelgate"


def library_of(build: Build) -> Path:
    return cache_folder() / build.key / LIBRARY


def obtain(recipe: Recipe, make: Builder = compile_in) -> Build:
    """The recipe's build, compiled now unless the cache has it."""
    started, key = time.perf_counter(), recipe.key()
    try:
        if not (cached := _is_intact(key)):
            observer.compiling(True)
            with _caching_errors(key):
                key = store(recipe, make, LOG).parent.name
        log = (cache_folder() / key / LOG).read_text(encoding="utf-8")
    except OSError as error:
        raise MachineError(
            f"cannot use the build cache {cache_folder()}: {error.strerror or error}. "
            "Set KERNELGATE_CACHE to a folder that you can write to."
        ) from error
    finally:
        observer.compiling(False)
    kernels, cuda = read_resources(log), recipe.toolkit is not None
    build = Build(recipe.name, key, cuda, cached, time.perf_counter() - started, kernels)
    observer.obtained(build)
    return build


@contextmanager
def _caching_errors(key: str) -> Iterator[None]:
    """A batch keeps its compile errors while it runs, so that no card waits to see one again."""
    if not (folder := os.environ.get(FAILURES_SETTING)):
        yield
        return
    with suppress(OSError, ValueError, TypeError):
        raise CompileError([Diagnostic(*one) for one in json.loads(Path(folder, key).read_bytes())])
    try:
        yield
    except CompileError as error:
        if any(one.file for one in error.diagnostics):  # any other failure may pass
            kept = json.dumps([*map(astuple, error.diagnostics)])
            with suppress(OSError):
                replace_whole(Path(folder, key), kept.encode())
        raise


def store(recipe: Recipe, make: Builder, product: str) -> Path:
    """The file `product` of the recipe's entry, which `make` fills unless the cache has it."""
    key = recipe.key()
    while not _is_intact(key):
        key = _fill(recipe, key, make)
    return cache_folder() / key / product


def _is_intact(key: str) -> bool:
    folder = cache_folder() / key
    try:
        return (folder / _CHECKSUM).read_bytes() == _checksum(folder, key)
    except OSError:
        return False


def _checksum(folder: Path, key: str) -> bytes:
    """Of the entry's files. Hidden ones are ninja's logs, or what a file system has added."""
    parts = [key]
    for path in sorted(folder.glob("[!.]*")):
        if path.name != _CHECKSUM and path.is_file():
            with path.open("rb") as file:
                parts += [path.name, hashlib.file_digest(file, "sha256").hexdigest()]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest().encode()


def _fill(recipe: Recipe, key: str, make: Builder) -> str:
    """Builds the entry, and returns the key that the sources have afterwards."""
    root = cache_folder()
    root.mkdir(parents=True, exist_ok=True)
    # The system frees this lock when its holder dies, so a killed build leaves none behind.
    with FileLock(root / f"{key}.lock"):
        if _is_intact(key):
            return key
        if not (root / key).is_dir() or (root / key).is_symlink():
            (root / key).unlink(missing_ok=True)
        for leftover in (root / key, *root.glob(f"{key}-*")):
            shutil.rmtree(leftover, ignore_errors=True)
        # A new name each time: a killed build's compilers may still be writing to theirs.
        with tempfile.TemporaryDirectory(prefix=f"{key}-", dir=root) as scratch:
            folder = Path(scratch, "entry")
            folder.mkdir()
            (folder / LOG).write_text(make(folder, recipe, key), encoding="utf-8")
            for compiled in folder.glob("*.o"):
                compiled.unlink()
            # A source that was edited meanwhile must not be stored under its old key.
            if (current := recipe.key()) == key:
                (folder / _CHECKSUM).write_bytes(_checksum(folder, key))
                folder.rename(root / key)
            return current
