"""Runs git commands that never change the repository's working tree, index or branches."""

import os
import re
import subprocess
import tempfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from kernelgate.errors import InputError, MachineError
from kernelgate.value import Value

_SUBMODULE = "160000"
SHALLOW = " This clone is shallow: fetch its whole history, as with `fetch-depth: 0`."


class Commit(Value):
    id: str
    subject: str | None = None
    time: datetime | None = None
    dirty: bool = False  # tracked files had been edited

    @property
    def short(self) -> str:
        return self.id[:10] + ("+edits" if self.dirty else "")


@dataclass(frozen=True)
class Repository:
    root: Path

    @classmethod
    def here(cls) -> "Repository":
        try:
            return cls(Path(cls(Path.cwd())._git("rev-parse", "--show-toplevel").rstrip("\n")))
        except InputError as error:
            raise InputError(f"{Path.cwd()}: this needs a git repository. {error}") from None

    @classmethod
    def around_here(cls) -> "Repository | None":
        with suppress(InputError, MachineError):
            return cls.here()
        return None

    def commit(self, revision: str) -> Commit:
        try:
            found = self._git("rev-parse", "--verify", "--end-of-options", revision).strip()
            shown = self._git(
                *("show", "--no-patch", "--no-show-signature", "--format=%H%n%cI%n%s"),
                f"{found}^{{commit}}",
            )
            sha, time, subject = shown.split("\n")[:3]
            return Commit(id=sha, subject=subject, time=datetime.fromisoformat(time))
        except (InputError, ValueError):
            cause = f"`{revision[:200]}` is not a commit of {self.root}.{self._if_shallow()}"
            raise InputError(cause) from None

    def has(self, revision: str) -> bool:
        with suppress(InputError):
            return bool(self.commit(revision))
        return False

    def known(self, commit: Commit | None) -> Commit | None:
        """Looks up a commit that a stored file names. Returns None if it is not found here."""
        with suppress(InputError):
            if commit and re.fullmatch(r"[0-9a-fA-F]{7,64}", commit.id):
                return self.commit(commit.id).model_copy(update={"dirty": commit.dirty})
        return None

    def working_tree(self) -> Commit:
        edits = self._git("status", "--porcelain", "--untracked-files=no")
        return self.commit("HEAD").model_copy(update={"dirty": bool(edits)})

    def merge_base(self, one: Commit, other: Commit) -> Commit:
        try:
            return self.commit(self._git("merge-base", one.id, other.id).strip())
        except InputError:
            cause = f"{one.short} and {other.short} have no common ancestor."
            raise InputError(cause + self._if_shallow()) from None

    def parents(self, commit: Commit) -> list[Commit]:
        return [self.commit(one) for one in self._git("rev-parse", f"{commit.id}^@").split()]

    @property
    def is_shallow(self) -> bool:
        return self._git("rev-parse", "--is-shallow-repository") == "true\n"

    def line(self, first: Commit, last: Commit) -> list[str]:
        """Returns the commit ids from `first` to `last`, following first parents where possible."""
        if self.merge_base(first, last).id != first.id:
            raise InputError(f"{first.short} is not an ancestor of {last.short}")
        listed = self._git("rev-list", "--parents", "--ancestry-path", f"{first.id}..{last.id}")
        parents = {row[0]: row[1:] for row in map(str.split, listed.splitlines())}
        line = [last.id]
        while line[-1] != first.id:
            line.append(next(p for p in parents[line[-1]] if p in parents or p == first.id))
        return line[::-1]

    def files(self, commit: Commit | None) -> list[str]:
        """Lists the files of a commit, or of the working tree if `commit` is None."""
        if commit:
            return self._names("ls-tree", "-z", "-r", "--name-only", commit.id)
        return self._names("ls-files", "-z", "--cached", "--others", "--exclude-standard")

    def ignored_files(self) -> list[str]:
        return self._names("ls-files", "-z", "--others", "--ignored", "--exclude-standard")

    def changed(self, base: Commit, head: Commit | None) -> set[str]:
        """Returns the files that differ. It avoids `git diff`, which would write to the index."""
        shown = ("-z", "--name-only", "--no-renames")
        names = set(self._names("diff-tree", "-r", *shown, base.id, head.id if head else "HEAD"))
        if head is None:
            edits = self._names("status", "-z", "--porcelain", "--no-renames", "-uall")
            names |= {entry[len("XY ") :] for entry in edits}
        return names

    def read(self, commit: Commit, name: str) -> bytes | None:
        with suppress(InputError):
            return self.run("cat-file", "blob", f"{commit.id}:{name}")
        return None

    def export(self, commit_id: str, folder: Path) -> None:
        """Writes a commit's files to `folder`, with those of the checked-out submodules."""
        with tempfile.TemporaryDirectory(prefix="kernelgate-") as scratch:
            index = {"GIT_INDEX_FILE": f"{scratch}/index"}
            self.run("-c", "core.splitIndex=false", "read-tree", commit_id, environment=index)
            self.run("checkout-index", "--all", f"--prefix={folder}/", environment=index)
        for entry in self._names("ls-tree", "-z", "-r", commit_id):
            mode, _, pinned, name = entry.replace("\t", " ", 1).split(" ", 3)
            if mode == _SUBMODULE and (self.root / name / ".git").exists():
                try:
                    Repository(self.root / name).export(pinned, folder / name)
                except InputError:
                    raise MachineError(f"the submodule {name} lacks {pinned}: fetch it") from None

    def run(
        self,
        *words: str,
        environment: Mapping[str, str] | None = None,
        given: bytes = b"",
        success: Collection[int] = (0,),
    ) -> bytes:
        command = ["git", "--no-optional-locks", "-C", str(self.root), *words]
        try:
            done = subprocess.run(
                command, input=given, capture_output=True, env={**os.environ, **(environment or {})}
            )
        except OSError as error:
            raise MachineError(f"git cannot be run: {error.strerror}") from None
        if done.returncode not in success:
            raise InputError(f"git says: {done.stderr.decode(errors='replace').strip()[:500]}")
        return done.stdout

    def _if_shallow(self) -> str:
        return SHALLOW if self.is_shallow else ""

    def _names(self, *words: str) -> list[str]:
        return os.fsdecode(self.run(*words)).split("\0")[:-1]

    def _git(self, *words: str) -> str:
        return self.run(*words).decode(errors="replace")


def renames_between(folder: Path, old: str, new: str) -> dict[Path, Path]:
    """Returns the renames that git detects between two subfolders. No repository is needed."""
    options = ("--no-index", "-z", "--name-status", "--find-renames", "--diff-filter=R")
    listed = Repository(folder).run("diff", *options, old, new, success=(0, 1))
    fields = os.fsdecode(listed).split("\0")
    return {
        Path(was).relative_to(old): Path(now).relative_to(new)
        for was, now in zip(fields[1::3], fields[2::3], strict=True)
    }


def current_commit() -> Commit | None:
    with suppress(InputError, MachineError):
        return Repository.here().working_tree()
    return None
