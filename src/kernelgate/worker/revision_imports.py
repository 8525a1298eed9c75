"""Makes a candidate import the packages of its own git revision.

Otherwise an installed copy of the repository, editable or not, would give both revisions the same
code.
"""

import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path, PurePosixPath

from kernelgate.errors import MachineError

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_SOURCE_FOLDERS = (".", "src", "python", "lib")
INSTALLED = {"site-packages", "dist-packages"}


@dataclass(frozen=True)
class RevisionImports:
    """Where to find the modules of one revision.

    With `strict`, the worker also verifies that the candidate runs no other revision's code.
    """

    working_tree: Path
    revision: Path
    packages: Mapping[str, str]  # by package, its parent folder within the revision
    same_native: bool  # both revisions can use the same compiled code
    strict: bool = False
    package: str | None = None  # the candidate's package, if the candidate is not a file
    source_roots: Sequence[str] = ()  # the revision's folders that may hold top-level modules
    installed: Path | None = None  # where the revision's build command puts packages

    def install(self, kept: Collection[str]) -> None:
        """Makes later imports use this revision.

        Modules that it replaces, such as those that the reference has imported, are removed from
        `sys.modules`, except for those in `kept`.
        """
        finder, names = Finder(self), list(sys.modules)
        tops = (name for name in names if "." not in name and name not in kept)
        stale = {name for name in tops if finder.find_spec(name, None)}
        for name in (name for name in names if name.partition(".")[0] in stale):
            del sys.modules[name]
        sys.meta_path.insert(0, finder)

    @contextmanager
    def preferred(self) -> Iterator[None]:
        """Makes new imports use this revision while the block runs.

        This is for the parent. Loaded modules stay, since a library may fail if loaded twice.
        """
        sys.meta_path.insert(0, finder := Finder(replace(self, same_native=True)))
        try:
            yield
        finally:
            sys.meta_path.remove(finder)


def source_roots_among(files: Iterable[str]) -> list[str]:
    """Returns the folders from which the modules among `files` would usually be installed."""
    paths = map(PurePosixPath, files)
    projects = {PurePosixPath(), *(path.parent for path in paths if path.name in _PROJECT_FILES)}
    return [str(project / folder) for project in sorted(projects) for folder in _SOURCE_FOLDERS]


def packages_among(files: Collection[str]) -> dict[str, str]:
    source_roots = set(source_roots_among(files))
    packages = (path.parent for path in map(PurePosixPath, files) if path.name == "__init__.py")
    return {
        package.name: str(package.parent)
        for package in packages
        if str(package.parent) in source_roots and package.name not in sys.stdlib_module_names
    }


def compiled_elsewhere(name: object) -> MachineError:
    return MachineError(
        f"{name} was compiled outside kernelgate, for one revision only. Give the spec a `build` "
        "that makes it inside the repository, and load it from there"
    )


class Finder(MetaPathFinder):
    """An import hook that finds modules in one revision.

    `copies` are the top-level modules that an installed copy of the repository provides.
    """

    def __init__(self, imports: RevisionImports, copies: Collection[str] = ()) -> None:
        self._imports, self._copies = imports, {*copies, imports.package}
        self._usual: dict[str, Path | None] = {}  # by module, its folder without this hook
        self.refused: str | None = None  # recorded because a package may catch the error

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if path is not None:
            return self._find_submodule(fullname, path)
        if fullname in sys.stdlib_module_names:
            return None
        imports, folder = self._imports, self._usual_folder(fullname)
        source_roots = [imports.packages[fullname]] if fullname in imports.packages else []
        if folder and INSTALLED.isdisjoint(folder.parts):
            if folder.is_relative_to(imports.revision):
                return None
            if folder.is_relative_to(imports.working_tree):
                source_roots.insert(0, str(folder.relative_to(imports.working_tree)))
        built = [str(imports.installed)] if imports.installed else []
        places = [*built, *(str(imports.revision / root) for root in source_roots)]
        found = PathFinder.find_spec(fullname, places)
        if not (found and found.origin) and (folder is None or fullname in self._copies):
            anywhere = [*places, *(str(imports.revision / root) for root in imports.source_roots)]
            other = PathFinder.find_spec(fullname, anywhere)
            # Any folder matches as a namespace package, so that counts only for a known copy.
            found = other if other and (other.origin or fullname in self._copies) else found
        if found:
            self._usual[fullname] = folder
            if found.submodule_search_locations:  # a namespace package's would track sys.path
                found.submodule_search_locations = list(found.submodule_search_locations)
        return found

    def _usual_folder(self, name: str) -> Path | None:
        specs = (one.find_spec(name, None) for one in sys.meta_path if one is not self)
        spec = next(filter(None, specs), None)
        if spec is None or not (spec.has_location or spec.submodule_search_locations):
            return None
        place = next(iter(spec.submodule_search_locations or ()), str(spec.origin))
        return Path(place).parent.resolve()

    def _find_submodule(self, name: str, path: Sequence[str]) -> ModuleSpec | None:
        """Finds a submodule in the revision, before an editable install's finder can claim it."""
        parents, imports = name.split(".")[:-1], self._imports
        if parents[0] not in self._usual:
            return None
        built = [str(imports.installed.joinpath(*parents))] if imports.installed else []
        found, usual = PathFinder.find_spec(name, [*path, *built]), self._usual[parents[0]]
        if found or usual is None:
            return found
        # Fall back to files that an install generated and that are not in git, like `_version.py`.
        found = PathFinder.find_spec(name, [str(usual.joinpath(*parents))])
        if found and found.origin and not (found.origin.endswith(".py") or imports.same_native):
            self.refused = name
            raise compiled_elsewhere(name)
        return found
