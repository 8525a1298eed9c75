"""Copies runs between the history's folder and a remote git branch.

It needs no checkout of the branch, and never deletes a run.
"""

import os
import random
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from kernelgate.errors import InputError, MachineError
from kernelgate.git import Repository
from kernelgate.history import store

_PAUSES_S = (0.25, 0.5, 1, 2, 4, 8, 8)
_RUN = re.compile(rf"\d{{4}}-[\w-]+{re.escape(store.SUFFIX)}")
_FILE_MODE = "100644"
_DEFAULT_AUTHOR = ("-c", "user.name=kernelgate", "-c", "user.email=kernelgate@invalid")


@dataclass(frozen=True)
class _Entry:
    mode: str
    kind: str
    id: str


@dataclass(frozen=True)
class Branch:
    """The remote branch that stores the history, one file for each run."""

    repository: Repository
    remote: str
    name: str

    def __post_init__(self) -> None:
        if not self.remote or self.remote.startswith("-"):
            raise InputError(f"--remote takes a remote's name or address, not {self.remote!r:.60}")
        try:
            self._git("check-ref-format", self._ref)
        except InputError:
            raise InputError(f"--branch: {self.name!r:.60} cannot be a branch's name") from None

    def __str__(self) -> str:
        return f"{self.name} of {re.sub('//[^/]*@', '//', self.remote)}"  # without a password

    def pull(self, folder: Path) -> tuple[int, list[str]]:
        """Downloads the runs that are missing or damaged in `folder`.

        Returns their number, and a message for each run of which neither side has an intact copy.
        """
        count, damaged = 0, []
        for name, entry in _runs_among(self._entries(self._fetch())).items():
            if store.is_intact(path := folder / name):
                continue
            data = self._content(entry)
            try:
                store.verify(Path(name), data)
                store.write(path, data)
                count += 1
            except InputError as error:
                damaged.append(f"on {self}, {error}")
                if not path.exists():  # keep it, so that `history check` reports the lost run
                    store.write(path, data)
        return count, damaged

    def push(self, runs: Mapping[str, Path]) -> int:
        """Uploads the runs that are missing or damaged on the branch, and returns their number."""
        ours = {name: self._store(path) for name, path in runs.items()}
        pauses_s = iter(_PAUSES_S)
        while True:
            entries = self._entries(tip := self._fetch())
            new = {n: one for n, one in ours.items() if self._needs_push(n, one, entries.get(n))}
            if not new:
                return 0
            commit = self._commit(tip, entries | new, len(new))
            try:
                # Skip the user's hooks: they are meant for source code, and some run `git stash`.
                quietly = ("--quiet", "--no-verify", "--no-follow-tags", "--recurse-submodules=no")
                self._git("push", *quietly, self.remote, f"{commit}:{self._ref}")
                return len(new)
            except InputError as error:
                if (pause_s := next(pauses_s, None)) is None:
                    said = f"{self} refused {len(_PAUSES_S) + 1} pushes. {error}"
                    raise MachineError(said) from None
                time.sleep(random.uniform(0, pause_s))  # random, so two writers do not collide

    @property
    def _ref(self) -> str:
        return f"refs/heads/{self.name}"

    def _fetch(self) -> str | None:
        """Fetches the branch and returns its last commit, or None if there is no such branch."""
        tip = None
        try:
            listed = self._git("ls-remote", self.remote, self._ref).splitlines()
            tip = {ref: sha for sha, ref in map(str.split, listed)}.get(self._ref)
            if tip:
                alone = ("--no-tags", "--no-recurse-submodules", "--no-write-fetch-head")
                self._git("fetch", "--quiet", *alone, self.remote, self._ref)
        except InputError as error:
            # The fetch also fails if another process has locked the remote-tracking branch.
            # That does no harm if the commit has arrived.
            if not (tip and self.repository.has(tip)):
                raise MachineError(f"{self} cannot be fetched. {error}") from None
        return tip

    def _entries(self, tip: str | None) -> dict[str, _Entry]:
        if tip is None:
            return {}
        rows = (row.split("\t", 1) for row in self._git("ls-tree", "-z", tip).split("\0")[:-1])
        entries = {name: _Entry(*about.split()) for about, name in rows}
        if entries and not _runs_among(entries):
            raise InputError(
                f"{self} holds files but no run, so it is not a history. "
                "Choose another branch with --branch"
            )
        return entries

    def _needs_push(self, name: str, ours: _Entry, theirs: _Entry | None) -> bool:
        if theirs is None or theirs.id == ours.id:
            return theirs is None
        return not store.is_intact(Path(name), self._content(theirs))

    def _content(self, entry: _Entry) -> bytes:
        return self.repository.run("cat-file", "blob", entry.id)

    def _store(self, path: Path) -> _Entry:
        blob = self._git("hash-object", "-w", "--no-filters", str(path.absolute()))
        return _Entry(_FILE_MODE, "blob", blob.strip())

    def _commit(self, parent: str | None, entries: Mapping[str, _Entry], added: int) -> str:
        rows = "".join(f"{e.mode} {e.kind} {e.id}\t{name}\0" for name, e in entries.items())
        tree = self.repository.run("mktree", "-z", given=os.fsencode(rows)).decode().strip()
        words = ["commit-tree", tree, "-m", f"Add {added} run{'s' * (added > 1)}"]
        words += ["-p", parent] if parent else []
        with suppress(InputError):  # fails if git has no user name or email, as on CI runners
            return self._git(*words).strip()
        return self._git(*_DEFAULT_AUTHOR, *words).strip()

    def _git(self, *words: str) -> str:
        return os.fsdecode(self.repository.run(*words))


def runs_in(folder: Path) -> tuple[dict[str, Path], list[str], list[str]]:
    """Returns the intact whole runs by name, and a message for each damaged file and lone part."""
    runs, damaged, parts, merged = {}, [], {}, set[datetime]()
    for path in store.files_in(folder):
        try:
            summary = store.read_summary(path)
            if not _RUN.fullmatch(path.name):
                cause = "the file was renamed. Restore the name that `history add` gave it"
                raise InputError.at(path, None, cause)
            if summary.shard:
                cause = f"it is only {summary.shard}. `kernelgate publish` merges the parts"
                parts[summary.started] = f"{path}: {cause}"
            else:
                runs[path.name] = path
                merged.update(summary.parts)
        except InputError as error:
            damaged.append(str(error))
    lone = [message for started, message in parts.items() if started not in merged]
    if not runs:
        raise store.no_run(folder, [*damaged, *lone])
    return runs, damaged, lone


def _runs_among(entries: Mapping[str, _Entry]) -> dict[str, _Entry]:
    return {
        name: one for name, one in entries.items() if one.kind == "blob" and _RUN.fullmatch(name)
    }
