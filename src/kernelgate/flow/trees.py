"""The files of git revisions, each written to a temporary folder when it is first needed."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kernelgate.errors import InputError
from kernelgate.git import Commit, Repository
from kernelgate.record import Finding
from kernelgate.spec.suite import specs_in


@dataclass(frozen=True)
class Tree:
    """Without a commit it is the working tree."""

    working_tree: Path
    root: Path
    commit: Commit | None

    def place(self, path: Path) -> Path:
        """Where a path of the working tree lies in this one."""
        path = path.resolve()
        if path.is_relative_to(self.root) or not path.is_relative_to(self.working_tree):
            return path
        return self.root / path.relative_to(self.working_tree)

    def name_of(self, path: Path) -> str:
        return os.path.relpath(self.place(path), self.root)

    def specs(self, wanted: Sequence[str]) -> dict[str, Path]:
        """By name. Each of `wanted` is a file, a folder, or the name of a spec in ./specs."""
        usual = {path.stem: path for path in specs_in(self.place(Path("specs")))}
        found: list[Path] = [] if wanted else [*usual.values()]
        for name in wanted:
            path = self.place(Path(name))
            by_name = [usual[name]] if name in usual else []
            found += [path] if os.path.isfile(path) else specs_in(path) or by_name  # noqa: PTH113
        named = {path.stem: path for path in found}
        if len(named) < len(set(found)):
            raise InputError("two of the specs have the same name, so their benchmarks would too")
        return named


class Trees:
    def __init__(self, repository: Repository, folder: Path) -> None:
        self.repository, self._folder = repository, folder
        self._written: dict[str, Path] = {}

    def of(self, commit: Commit | None) -> Tree:
        root = self.repository.root
        if commit and commit.id not in self._written:
            # Under the same name, which is part of the key of a build at the top.
            self._written[commit.id] = self._folder / commit.id[:16] / root.name
            self.repository.export(commit.id, self._written[commit.id])
        return Tree(root, self._written[commit.id] if commit else root, commit)

    def plain(self, text: str) -> str:
        """With paths as the working tree has them."""
        top = os.path.relpath(self.repository.root)
        for root in self._written.values():
            text = text.replace(f"{root}/", "" if top == "." else f"{top}/")
        return text

    def plain_finding(self, finding: Finding) -> Finding:
        texts = {name: getattr(finding, name) for name in ("message", "file", "reproduce")}
        return finding.model_copy(update={n: self.plain(t) for n, t in texts.items() if t})


@contextmanager
def trees_of(repository: Repository) -> Iterator[Trees]:
    with tempfile.TemporaryDirectory(prefix="kernelgate-") as folder:
        trees = Trees(repository, Path(folder).resolve())
        try:
            yield trees
        except InputError as error:
            raise InputError(trees.plain(str(error))) from None
