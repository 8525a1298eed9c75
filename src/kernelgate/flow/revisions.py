"""Compares two git revisions: finds what a change touches, and lets the two take turns on it."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from kernelgate.compare.outcome import Tally
from kernelgate.compare.reach import Reach
from kernelgate.compare.specs import benchmarks_of, changed_keys, loosened
from kernelgate.errors import InputError
from kernelgate.flow.duel import Duel
from kernelgate.flow.gate import Gate
from kernelgate.flow.settings import Settings
from kernelgate.flow.trees import Tree, Trees
from kernelgate.git import Commit
from kernelgate.spec.document import Document
from kernelgate.spec.schema import Spec, Suite
from kernelgate.spec.suite import load_problem
from kernelgate.spec.validation import validate

_COMPILED = (".c", ".cc", ".cpp", ".cu", ".cuh", ".cxx", ".h", ".hpp", ".inl")


@dataclass(frozen=True)
class Revisions:
    """What is compared, and how. Without a `suite` all cases count."""

    trees: Trees
    settings: Settings
    specs: Sequence[str]
    threshold: float
    suite: Suite | None = None
    benchmark: str | None = None  # this one alone
    everything: bool = False  # what is unchanged too
    costs: bool = True  # false compares only the time

    def compare(self, base: Commit, head: Commit | None) -> Tally:
        """Without `head`, the working tree takes its place."""
        plan = _Plan(self, self.trees.of(base), self.trees.of(head))
        with ExitStack() as stack:
            duels = plan.duels(stack)
            among = sum(len(duel.benchmarks) for duel in duels)
            for duel in duels:
                duel.check()
                if self.costs:
                    duel.compare_costs()
                duel.time(self.threshold, among)
        return _plain(plan.tally, self.trees)


class _Plan:
    def __init__(self, choice: Revisions, base: Tree, head: Tree) -> None:
        assert base.commit is not None
        self._base, self._head, self._choice, self._settings = base, head, choice, choice.settings
        repository = choice.trees.repository
        self._changed = repository.changed(base.commit, head.commit)
        self._reach = Reach(head.root, [*repository.files(head.commit), *self._changed])
        self.tally = Tally()

    def duels(self, stack: ExitStack) -> list[Duel]:
        wanted, only = self._choice.specs, self._choice.benchmark
        for name in wanted:
            if not (self._base.specs([name]) or self._head.specs([name])):
                raise InputError(f"{name}: neither revision has such a spec")
        old, new = self._base.specs(wanted), self._head.specs(wanted)
        if not (old or new):
            raise InputError("neither revision has a spec in ./specs: name others with --spec")
        duels = []
        for name in (name for name in new | old if not only or only.startswith(f"{name}-")):
            before = self._old_spec(old.get(name))
            after = validate(Document.read(new[name])) if name in new else None
            shared = self._list_differences(name, before, after)
            if before and after and shared:
                duel = self._duel(old[name], before, new[name], stack)
                if duel is None:
                    self.tally.untimed(shared, "not_run", "a revision has no candidate")
                elif self._choice.everything or self._is_touched(duel):
                    cases, where = duel.head.problem.cases, benchmarks_of(name, after, None)
                    duel.benchmarks = {n: (cases[where[n][0]], where[n][1]) for n in shared}
                    duels.append(duel)
                else:
                    self.tally.untimed(shared, "skipped", "nothing that it uses has changed")
        return duels

    def _old_spec(self, path: Path | None) -> Spec | None:
        try:
            return validate(Document.read(path)) if path else None
        except InputError as error:
            self.tally.remark("not_compared", f"base's spec cannot be read: {error}")
            return None

    def _list_differences(self, name: str, before: Spec | None, after: Spec | None) -> list[str]:
        """Returns the benchmarks that both have."""
        only, suite, tally = self._choice.benchmark, self._choice.suite, self.tally
        old, new = (
            {n: at for n, at in benchmarks_of(name, spec, suite).items() if only in (None, n)}
            if spec
            else {}
            for spec in (before, after)
        )
        tally.untimed((n for n in new if n not in old), "new", "only head has it")
        tally.untimed((n for n in old if n not in new), "removed", "only base has it")
        shared = [n for n in new if n in old]
        if before and after:
            for what in loosened(before, after):
                tally.remark("loosened_tolerance", f"{name}: {what}")
            for one in shared:
                if keys := changed_keys(before, after, new[one][0]):
                    said = f"{one}: its {' and '.join(keys)} changed. Both are timed on head's."
                    tally.remark("changed_benchmark", said)
        return shared

    def _duel(self, old_path: Path, old: Spec, path: Path, stack: ExitStack) -> Duel | None:
        """Builds both. Base's candidate meets head's spec, so that the data are the same."""
        problem = load_problem(path)
        theirs = self._base.place(old_path.parent / (old.candidate or "").replace("\\", "/"))
        if not (problem.candidate and theirs.is_file()):
            return None
        if self._head.name_of(problem.reference_path) in self._changed:
            self.tally.remark("changed_benchmark", f"{problem.name}: its reference changed")
        cases = {name: replace(case, batches=()) for name, case in problem.cases.items()}
        own, problem = self._head.place(problem.candidate), replace(problem, cases=cases)
        base = Gate(problem, theirs, self._settings, self._base.moved)
        duel = Duel(base, Gate(problem, own, self._settings, self._head.moved), self.tally)
        stack.callback(duel.close)
        duel.build()
        duel.close()
        return duel

    def _is_touched(self, duel: Duel) -> bool:
        old, new = ({build.key for build in gate.crew.builds} for gate in (duel.base, duel.head))
        # A candidate that builds in its first call has no key yet.
        unseen = not new and any(name.endswith(_COMPILED) for name in self._changed)
        spec, candidate = map(self._head.name_of, (duel.head.problem.path, duel.head.candidate))
        used = self._reach.of(spec, candidate)
        failed = duel.head.build().status.against_kernel
        return old != new or unseen or failed or not used.isdisjoint(self._changed)


def _plain(tally: Tally, trees: Trees) -> Tally:
    return Tally(
        [
            one.model_copy(update={"note": one.note and trees.plain(one.note)})
            for one in tally.benchmarks
        ],
        tally.regressions,
        [
            one.model_copy(update={"findings": tuple(map(trees.plain_finding, one.findings))})
            for one in tally.verdicts
        ],
        [trees.plain_finding(finding) for finding in tally.remarks],
    )
