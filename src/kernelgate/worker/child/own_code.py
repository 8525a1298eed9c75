"""Verifies that a revision's candidate runs that revision's code, including compiled code."""

import os
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from kernelgate.build.cache import cache_folder
from kernelgate.errors import MachineError
from kernelgate.worker.revision_imports import (
    INSTALLED,
    Finder,
    RevisionImports,
    compiled_elsewhere,
)


class OwnCode:
    """Redirects imports to one revision, and raises `MachineError` if other code is loaded.

    Create it before the reference or the candidate is imported. Then import the candidate inside
    it, as a context manager.
    """

    def __init__(self, imports: RevisionImports) -> None:
        self._imports, self._copies = imports, dict(_installed_copies(imports))
        self._exported = imports.revision != imports.working_tree
        self._own = [folder for folder in (imports.revision, imports.installed) if folder]
        # A revision with a build command has its own folder, so every library there is its own.
        made = (path for folder in self._own if imports.installed for path in folder.rglob("*.so*"))
        self._built_names = {path.name for path in made}
        self._earlier_libraries = _libraries()
        self._finder = Finder(imports, set(self._copies.values()))
        sys.meta_path.insert(0, self._finder)
        if imports.installed:
            sys.path.append(str(imports.installed))  # for its metadata

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        unbuilt = self._exported and not self._imports.installed
        if error is None:
            self.verify()
        elif unbuilt and isinstance(error, OSError) and ".so" in str(error):  # it is not in git
            raise compiled_elsewhere(Path(str(error).partition(": ")[0]).name)

    def verify(self) -> None:
        if self._finder.refused:
            raise compiled_elsewhere(self._finder.refused)
        if package := self._imports.package:
            module = sys.modules.get(package)
            places = [getattr(module, "__file__", None), *getattr(module, "__path__", ())]
            place = next(filter(None, places), "outside the repository")
            if not (self._is_own(Path(place)) or self._is_unchanged_library(place)):
                raise MachineError(
                    f"{package} comes from {place}, so both revisions would run the same code. "
                    "Install it from this repository with `pip install -e`, or give the spec a "
                    "`build` that installs it"
                )
        for library in () if self._imports.same_native else _libraries() - self._earlier_libraries:
            # A library in the working tree may have been built from any revision.
            if not (self._exported and self._is_own(library)) and self._is_from_repository(library):
                raise compiled_elsewhere(library)

    def _is_own(self, path: Path) -> bool:
        path = path.resolve()
        inside = any(map(path.is_relative_to, self._own))
        return inside and (self._exported or INSTALLED.isdisjoint(path.parts))

    def _is_unchanged_library(self, place: str) -> bool:
        path = Path(place).resolve()
        return self._imports.same_native and path.suffix == ".so" and self._is_from_repository(path)

    def _is_from_repository(self, library: Path) -> bool:
        top = self._imports.working_tree
        if library in self._copies or library.name in self._built_names:
            return True
        if not library.is_relative_to(top):
            return False
        # A working tree may also contain virtual environments and caches, which do not count.
        others = [Path(sys.prefix).resolve(), cache_folder().resolve()]
        parts = library.relative_to(top).parts
        return not (
            any(part in INSTALLED or part.startswith(".") for part in parts)
            or any(library.is_relative_to(one) for one in others if one.is_relative_to(top))
        )


def _installed_copies(imports: RevisionImports) -> Iterator[tuple[Path, str]]:
    """Yields each file that was installed from the repository, with its top-level module."""
    folder, own = imports.working_tree.as_uri(), (f"{imports.package}/", f"{imports.package}.")
    for one in metadata.distributions():
        origin, rows = one.read_text("direct_url.json") or "", one.read_text("RECORD") or ""
        local = '"dir_info"' in origin and (f'"{folder}"' in origin or f'"{folder}/' in origin)
        if local or (imports.package and any(f"\n{start}" in f"\n{rows}" for start in own)):
            for name in (row.partition(",")[0] for row in rows.splitlines()):
                top = name.partition("/")[0].partition(".")[0]
                yield Path(str(one.locate_file(name))).resolve(), top


def _libraries() -> set[Path]:
    """Returns the files that this process has mapped as executable."""
    rows = (row.split(maxsplit=5) for row in Path("/proc/self/maps").read_bytes().splitlines())
    names = (row[5] for row in rows if len(row) > 5 and b"x" in row[1])
    return {Path(os.fsdecode(name)) for name in names if name.startswith(b"/")}
