"""Compares two git revisions: finds what a change touches, and lets the two take turns on it."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from kernelgate.compare.outcome import Tally
from kernelgate.compare.pairs import Pair, SpecFile, pair_specs
from kernelgate.compare.reach import Reach
from kernelgate.errors import InputError
from kernelgate.flow.duel import Duel
from kernelgate.flow.gate import Gate
from kernelgate.flow.settings import Settings
from kernelgate.flow.trees import Tree, Trees
from kernelgate.git import Commit
from kernelgate.spec.document import Document
from kernelgate.spec.schema import Suite
from kernelgate.spec.suite import load_problem
from kernelgate.spec.validation import validate
from kernelgate.worker.moved import Moved, packages_among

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
        self._base, self._head, self._choice, self.tally = base, head, choice, Tally()
        repository = choice.trees.repository
        self._changed = repository.changed(base.commit, head.commit)
        self._compiled = sorted(name for name in self._changed if name.endswith(_COMPILED))
        files = {tree: repository.files(tree.commit) for tree in (base, head)}
        self._reach = Reach(head.root, [*files[head], *self._changed])
        self._moved = {
            tree: Moved(repository.root, tree.root, packages_among(names), not self._compiled)
            for tree, names in files.items()
        }

    def duels(self, stack: ExitStack) -> list[Duel]:
        duels = []
        for pair in pair_specs(
            self.tally, *self._specs(), self._choice.suite, self._choice.benchmark
        ):
            if (duel := self._duel(pair, stack)) is None:
                self.tally.untimed(pair.benchmarks, "not_run", "a revision has no candidate")
            elif duel.touched or self._choice.everything:
                cases = duel.head.problem.cases
                duel.benchmarks = {n: (cases[c], way) for n, (c, way) in pair.benchmarks.items()}
                duels.append(duel)
            else:
                self.tally.untimed(pair.benchmarks, "skipped", "nothing that it uses has changed")
        return duels

    def _specs(self) -> tuple[list[SpecFile], list[SpecFile]]:
        wanted, only, old = self._choice.specs, self._choice.benchmark, []
        for name in wanted:
            if not (self._base.specs([name]) or self._head.specs([name])):
                raise InputError(f"{name}: neither revision has such a spec")
        before, after = self._base.specs(wanted), self._head.specs(wanted)
        if not (before or after):
            raise InputError("neither revision has a spec in ./specs: name others with --spec")
        for path in before.values():
            try:
                old.append(_read(self._base, path))
            except InputError as error:
                self.tally.remark("not_compared", f"base's spec cannot be read: {error}")
        new = (path for name, path in after.items() if not only or only.startswith(f"{name}-"))
        return old, [_read(self._head, path) for path in new]

    def _duel(self, pair: Pair, stack: ExitStack) -> Duel | None:
        """Builds both. Base's candidate meets head's spec, so that the data are the same."""
        if not (pair.base.candidate and pair.head.candidate):
            return None
        problem = load_problem(pair.head.path)
        if rewritten := self._head.name_of(problem.reference_path) in self._changed:
            self.tally.remark("changed_benchmark", f"{problem.name}: its reference changed")
        cases = {name: replace(case, batches=()) for name, case in problem.cases.items()}
        problem, settings = replace(problem, cases=cases), self._choice.settings
        base, head = (
            Gate(problem, tree.root / str(file.candidate), settings, self._moved[tree])
            for tree, file in ((self._base, pair.base), (self._head, pair.head))
        )
        duel = Duel(
            base, head, self.tally, respecified=rewritten or pair.base.spec != pair.head.spec
        )
        stack.callback(duel.close)
        duel.build()
        # It may build in its first call, and has no key before that.
        duel.unbuilt = [] if head.crew.builds else self._compiled
        duel.touched = self._is_touched(duel, pair)
        return duel

    def _is_touched(self, duel: Duel, pair: Pair) -> bool:
        old, new = ({build.key for build in gate.crew.builds} for gate in (duel.base, duel.head))
        used = self._reach.of(self._head.name_of(pair.head.path), str(pair.head.candidate))
        failed = duel.head.build().status.against_kernel
        return old != new or bool(duel.unbuilt) or failed or not used.isdisjoint(self._changed)


def _read(tree: Tree, path: Path) -> SpecFile:
    spec = validate(Document.read(path))
    named = spec.candidate and tree.name_of(
        path.resolve().parent / spec.candidate.replace("\\", "/")
    )
    return SpecFile(path, spec, named or None)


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
