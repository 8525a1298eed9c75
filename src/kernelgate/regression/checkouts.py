"""Writes the files of each git revision to a temporary folder when they are first needed."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kernelgate.errors import InputError, MachineError
from kernelgate.git import Commit, Repository, renames_between
from kernelgate.record import Finding
from kernelgate.spec.discovery import require_distinct_names, specs_in

_EDITED = "edited"
_GENERATED_FOLDERS = {"__pycache__", "site-packages", "dist-packages"}
_RENAMES_TRACKED = (".py", ".yaml", ".yml")  # specs, candidates and references


@dataclass(frozen=True)
class Checkout:
    """A folder with the files of one revision.

    If `commit` is None, it is the working tree or a copy of it.
    """

    working_tree: Path
    root: Path
    commit: Commit | None

    def locate(self, path: Path) -> Path:
        """Translates a path in the working tree to the same path in this checkout."""
        path = path.resolve()
        if path.is_relative_to(self.root) or not path.is_relative_to(self.working_tree):
            return path
        return self.root / path.relative_to(self.working_tree)

    @property
    def venv(self) -> Path:
        """The virtual environment into which this checkout's build commands install."""
        return self.root.with_name(f"{self.root.name}.environment")

    def name_of(self, path: Path) -> str:
        return os.path.relpath(self.locate(path), self.root)

    def specs(self, wanted: Sequence[str], strict: bool = False) -> list[Path]:
        """Finds the spec files. Each of `wanted` is a file, a folder, or a spec name in ./specs.

        Two specs with the same name are an error only if `strict`, so that a change can fix that.
        """
        usual = specs_in(self.locate(Path("specs")))
        found = [] if wanted else usual
        for name in wanted:
            path = self.locate(Path(name))
            by_name = [one for one in usual if one.stem == name]
            found += [path] if os.path.isfile(path) else specs_in(path) or by_name  # noqa: PTH113
        if strict:
            require_distinct_names(found)
        return list({path.resolve(): path for path in found}.values())


class Checkouts:
    """Creates checkouts in a temporary folder, and reuses them."""

    def __init__(self, repository: Repository, folder: Path) -> None:
        self.repository, self._folder = repository, folder
        self._written: dict[str, Path] = {}

    def of(self, commit: Commit | None) -> Checkout:
        root = self.repository.root
        if commit and commit.id not in self._written:
            # Keep the folder's name: it is part of the cache key of a build in the root folder.
            self._written[commit.id] = self._folder / commit.id[:16] / root.name
            self.repository.export(commit.id, self._written[commit.id])
        return Checkout(root, self._written[commit.id] if commit else root, commit)

    def to_build_in(self, checkout: Checkout) -> Checkout:
        """Returns a checkout that a build may write to.

        For the working tree, that is a copy without the files that git ignores.
        """
        if checkout.commit:
            return checkout
        if _EDITED not in self._written:
            try:
                _copy(self.repository, copy := self._folder / _EDITED / checkout.root.name)
            except OSError as error:
                raise MachineError(f"the working tree cannot be copied: {error}") from None
            self._written[_EDITED] = copy
        return Checkout(checkout.working_tree, self._written[_EDITED], None)

    @cached_property
    def ignored_files(self) -> list[str]:
        """The working tree's git-ignored files, except installed packages and bytecode."""
        files = self.repository.ignored_files()
        return [name for name in files if _GENERATED_FOLDERS.isdisjoint(name.split("/"))]

    def add_ignored_data(self, checkout: Checkout, names: Iterable[str]) -> None:
        """Copies these files from the working tree, so that a kernel finds them in `checkout`."""
        for name in names:
            if not os.path.lexists(target := checkout.root / name):
                with suppress(OSError):  # a kernel that then fails is reported as not timed
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(checkout.working_tree / name, target)

    def renames(self, base: Checkout, head: Checkout, changed: Collection[str]) -> dict[Path, Path]:
        """Returns the renames that git detects among the `changed` files, committed or not."""
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            for side, checkout, other in (("old", base, head), ("new", head, base)):
                Path(scratch, side).mkdir()
                for name in (name for name in changed if name.lower().endswith(_RENAMES_TRACKED)):
                    if (checkout.root / name).is_file() and not (other.root / name).exists():
                        Path(scratch, side, name).parent.mkdir(parents=True, exist_ok=True)
                        shutil.copyfile(checkout.root / name, Path(scratch, side, name))
            return renames_between(Path(scratch), "old", "new")

    def restore_paths(self, text: str) -> str:
        """Replaces the temporary checkouts' paths in `text` with the working tree's."""
        top = os.path.relpath(self.repository.root)
        for root in self._written.values():
            text = text.replace(f"{root}/", "" if top == "." else f"{top}/")
        return text

    def restore_finding_paths(self, finding: Finding) -> Finding:
        texts = {name: getattr(finding, name) for name in ("message", "file", "reproduce")}
        return finding.model_copy(update={n: self.restore_paths(t) for n, t in texts.items() if t})


def _copy(repository: Repository, folder: Path) -> None:
    for name in repository.files(None):
        source, target = repository.root / name, folder / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink() or source.is_file():
            shutil.copy2(source, target, follow_symlinks=False)
        elif (source / ".git").exists():
            _copy(Repository(source), target)


@contextmanager
def checkouts_of(repository: Repository) -> Iterator[Checkouts]:
    with tempfile.TemporaryDirectory(prefix="kernelgate-") as folder:
        checkouts = Checkouts(repository, Path(folder).resolve())
        try:
            yield checkouts
        except InputError as error:
            raise type(error)(checkouts.restore_paths(str(error))) from None
