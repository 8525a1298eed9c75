"""Makes a candidate import the packages of its own revision.

An installed copy of the repository, editable or not, would give both revisions the same code.
"""

import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path, PurePosixPath

from kernelgate.errors import MachineError

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_SOURCE_FOLDERS = (".", "src", "python", "lib")
_INSTALLED = {"site-packages", "dist-packages"}


@dataclass(frozen=True)
class Moved:
    working_tree: Path
    revision: Path
    packages: Mapping[str, str]  # the folder of the revision that each lies in
    same_native: bool  # no compiled source differs between the revisions

    def install(self, kept: Collection[str]) -> None:
        """Forgets those that are loaded already, as by the reference, but for the `kept`."""
        finder, names = _Finder(self), list(sys.modules)
        tops = (name for name in names if "." not in name and name not in kept)
        stale = {name for name in tops if finder.find_spec(name, None)}
        for name in (name for name in names if name.partition(".")[0] in stale):
            del sys.modules[name]
        sys.meta_path.insert(0, finder)


def packages_among(files: Iterable[str]) -> dict[str, str]:
    paths = [PurePosixPath(name) for name in files]
    projects = {PurePosixPath(), *(path.parent for path in paths if path.name in _PROJECT_FILES)}
    homes = {project / folder for project in projects for folder in _SOURCE_FOLDERS}
    packages = (path.parent for path in paths if path.name == "__init__.py")
    return {
        package.name: str(package.parent)
        for package in packages
        if package.parent in homes and package.name not in sys.stdlib_module_names
    }


class _Finder(MetaPathFinder):
    def __init__(self, moved: Moved) -> None:
        self._moved = moved
        self._installed: dict[str, Path] = {}  # the folder that each would have come from

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if path is not None:
            return self._generated(fullname, path)
        moved, folder = self._moved, self._usual_folder(fullname)
        homes = [moved.packages[fullname]] if fullname in moved.packages else []
        if folder and _INSTALLED.isdisjoint(folder.parts):
            if folder.is_relative_to(moved.revision):
                return None
            if folder.is_relative_to(moved.working_tree):
                homes.insert(0, str(folder.relative_to(moved.working_tree)))
        found = PathFinder.find_spec(fullname, [str(moved.revision / home) for home in homes])
        if found and folder:
            self._installed[fullname] = folder
        return found

    def _usual_folder(self, name: str) -> Path | None:
        specs = (one.find_spec(name, None) for one in sys.meta_path if one is not self)
        spec = next(filter(None, specs), None)
        if spec is None or not (spec.has_location or spec.submodule_search_locations):
            return None
        place = next(iter(spec.submodule_search_locations or ()), str(spec.origin))
        return Path(place).parent.resolve()

    def _generated(self, name: str, path: Sequence[str]) -> ModuleSpec | None:
        """What an install made and git does not hold, such as `_version.py`."""
        parents = name.split(".")[:-1]
        if parents[0] not in self._installed or PathFinder.find_spec(name, path):
            return None
        found = PathFinder.find_spec(name, [str(self._installed[parents[0]].joinpath(*parents))])
        if found and found.origin and not (found.origin.endswith(".py") or self._moved.same_native):
            raise MachineError(f"{name} was compiled outside kernelgate, for one revision only")
        return found
