"""Compares two git revisions: finds what a change touches, and lets the two take turns on it."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from kernelgate.build.command import Command
from kernelgate.build.shell import packages_of
from kernelgate.compare.comparison import Tally
from kernelgate.compare.dependencies import Reach
from kernelgate.compare.pairs import Pair, SpecFile, pair_specs
from kernelgate.errors import InputError
from kernelgate.git import Commit
from kernelgate.pipeline.stages import Gate
from kernelgate.problem.definition import Problem
from kernelgate.problem.fields import Suite
from kernelgate.problem.symbol import Candidate, Symbol, file_of, with_file
from kernelgate.record import MACHINE_FAULT, Verdict, has_finding
from kernelgate.regression.base_failure import BaseFailure
from kernelgate.regression.checkouts import Tree, Trees
from kernelgate.regression.comparison import Duel
from kernelgate.regression.spec_files import read_specs
from kernelgate.settings import Settings
from kernelgate.spec.suite import load_problem
from kernelgate.worker.revision_imports import Moved, homes_among, packages_among

UNBUILT = "not_built"

_COMPILED = (".c", ".cc", ".cpp", ".cu", ".cuh", ".cxx", ".h", ".hpp", ".inl")
# What else may change a package's compiled code.
_BUILD_INPUTS = (".hh", ".inc", ".ptx", ".pyx", ".pxd", ".rs", ".cmake", ".mk")
_BUILD_FILES = ("setup.py", "CMakeLists.txt", "Makefile", "meson.build")
# Files that git ignores are shared only if they are of these kinds, since code may be generated.
_DATA = (".json", ".toml", ".csv", ".txt", ".npy", ".npz", ".pt", ".pkl", ".safetensors")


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
            among = sum(len(duel.benchmarks) for _, duel in duels)
            for pair, duel in duels:
                duel.check()
                plan.check_libraries(pair, duel)
                if self.costs:
                    duel.compare_costs()
                duel.time(self.threshold, among)
        return _plain(plan.tally, self.trees, plan.base_names)


class _Plan:
    def __init__(self, choice: Revisions, base: Tree, head: Tree) -> None:
        assert base.commit is not None
        self._base, self._head, self._choice, self.tally = base, head, choice, Tally()
        repository = choice.trees.repository
        self._changed = repository.changed(base.commit, head.commit)
        self._compiled = sorted(name for name in self._changed if name.endswith(_COMPILED))
        self._native = bool(self._compiled) or any(
            name.endswith(_BUILD_INPUTS) or Path(name).name in _BUILD_FILES
            for name in self._changed
        )
        self._files = {tree.commit: repository.files(tree.commit) for tree in (base, head)}
        self._reach = Reach(head.root, [*self._files[head.commit], *self._changed])
        self.base_names: dict[str, str] = {}  # of the benchmarks that were renamed

    def duels(self, stack: ExitStack) -> list[tuple[Pair, Duel]]:
        choice, trees, duels = self._choice, (self._base, self._head), []
        specs = read_specs(self.tally, *trees, choice.specs, choice.benchmark)
        renames = choice.trees.renames(*trees, self._changed)
        for pair in pair_specs(self.tally, *specs, renames, choice.suite, choice.benchmark):
            self.base_names |= {n: was for n in pair.benchmarks if (was := pair.base_name(n)) != n}
            everything = choice.everything
            # A package's build may take an hour, and tells nothing that its files do not.
            idle = (pair.base.build or pair.head.build) and not (everything or self._reaches(pair))
            if not idle and ((duel := self._duel(pair, stack)).touched or everything):
                cases = duel.head.problem.cases
                duel.benchmarks = {n: (cases[c], way) for n, (c, way) in pair.benchmarks.items()}
                duels.append((pair, duel))
            else:
                self.tally.untimed(pair.benchmarks, "skipped", "nothing that it uses has changed")
        return duels

    def check_libraries(self, pair: Pair, duel: Duel) -> None:
        """If sources changed and the candidate compiles none, both sides may load one library."""
        if not (duel.benchmarks and self._compiled) or duel.head.crew.builds:
            return
        problem, (case, _) = duel.head.problem, next(iter(duel.benchmarks.values()))
        if not duel.moved.strict:  # which has been checked already
            gate, _ = self._side(problem, pair, self._base, pair.base, strict=True)
            with suppress(InputError):  # the reference may need head's version of a package
                if has_finding(verdict := _checked(gate, case.name), MACHINE_FAULT):
                    for name in list(duel.benchmarks):
                        duel.drop(name, verdict)
                    return
        said = f"{problem.name} compiles nothing, so it cannot show what changed in"
        self.tally.remark(UNBUILT, f"{said} {', '.join(self._compiled[:5])}")

    def _duel(self, pair: Pair, stack: ExitStack) -> Duel:
        """Builds both. Base's candidate meets head's spec, so that the data are the same."""
        problem, reference = _problem(pair.head), pair.head.reference
        rewritten = reference != pair.base.reference or _holds(self._changed, reference)
        if rewritten and pair.cases:
            self.tally.remark("changed_benchmark", f"{problem.name}: its reference changed")
        self._choice.trees.add_ignored_data(self._base, self._ignored_data(pair))
        base, _ = self._side(problem, pair, self._base, pair.base)
        head, moved = self._side(problem, pair, self._head, pair.head)
        # If base passes its own spec and not an equal one, a file that the reference uses changed.
        new_reference = rewritten or pair.base.spec == pair.head.spec or self._has_new_helper(pair)
        failure = self._base_failure(pair, rewritten)
        duel = Duel(base, head, self.tally, moved, failure, new_reference, pair.cases)
        stack.callback(duel.close)
        duel.build()
        # It may build in its first call, and has no key before that.
        unbuilt = bool(self._compiled) and not head.crew.builds
        old, new = ({build.key for build in gate.crew.builds} for gate in (base, head))
        failed = head.build().status.against_kernel
        duel.touched = old != new or unbuilt or failed or self._reaches(pair)
        return duel

    def _has_new_helper(self, pair: Pair) -> bool:
        """Whether a module has changed that the reference's file imports."""
        file = file_of(pair.head.reference)
        used = self._reach.of_file(str(file)) if file else set()
        candidate = pair.head.candidate and file_of(pair.head.candidate)
        return any(name.endswith(".py") and name != str(candidate) for name in used & self._changed)

    def _base_failure(self, pair: Pair, new_reference: bool) -> BaseFailure:
        trees = self._choice.trees

        def base_on_own_spec(case: str) -> Verdict:
            gate, _ = self._side(_problem(pair.base), pair, self._base, pair.base)
            return _checked(gate, pair.cases[case])

        def head_in_a_copy(case: str) -> Verdict:
            trees.add_ignored_data(copy := trees.to_build_in(self._head), self._ignored_data(pair))
            return _checked(self._side(_problem(pair.head), pair, copy, pair.head)[0], case)

        copied = self._head.commit or pair.head.build or pair.base.build
        return BaseFailure(
            base_on_own_spec,
            None if copied else head_in_a_copy,
            lambda: [name for name in trees.ignored_files if not (self._base.root / name).exists()],
            built_as_its_own=bool(pair.base.build or not pair.head.build),
            old_reference_is_lost=new_reference and not file_of(pair.base.reference),
        )

    def _side(
        self, problem: Problem, pair: Pair, tree: Tree, file: SpecFile, strict: bool = False
    ) -> tuple[Gate, Moved]:
        assert file.candidate is not None
        names, command = self._files[tree.commit], file.build or pair.head.build
        if command:
            folder = (tree if file.build else self._head).name_of(command.folder)
            tree = self._choice.trees.to_build_in(tree)
            command = _moved_command(command, tree, folder)
        moved = Moved(tree.working_tree, tree.root, packages_among(names), not self._compiled)
        sides = (pair.base, pair.head)
        if strict or any(one.build or isinstance(one.candidate, Symbol) for one in sides):
            moved = replace(
                moved,
                same_native=not (command or self._native),
                strict=True,
                package=_package(file.candidate),
                homes=homes_among(names),
                installed=packages_of(tree.layer) if command else None,
            )
        candidate = with_file(file.candidate, tree.root.joinpath)
        return Gate(replace(problem, build=command), candidate, self._choice.settings, moved), moved

    def _ignored_data(self, pair: Pair) -> set[str]:
        """What head may read in the working tree, and base would be slower or fail without."""
        if self._head.commit or pair.base.build or pair.head.build:  # head has a copy too
            return set()
        data = {name for name in self._choice.trees.ignored_files if name.endswith(_DATA)}
        if not data:
            return data
        return data & _used(Reach(self._head.root, [*self._files[None], *data]), pair.head)

    def _reaches(self, pair: Pair) -> bool:
        """Whether a file has changed that the spec may use. A build command may read any."""
        built = pair.base.build or pair.head.build
        used = self._reach.everything if built else _used(self._reach, pair.head)
        native = isinstance(pair.head.candidate, Symbol) and self._native
        return native or not used.isdisjoint(self._changed)


def _used(reach: Reach, spec: SpecFile) -> set[str]:
    assert spec.candidate is not None
    if package := _package(spec.candidate):
        return reach.of_package(str(spec.file), package)
    return reach.of(str(spec.file), str(file_of(spec.candidate) or spec.file))


def _problem(file: SpecFile) -> Problem:
    """Without the batches of a batch-invariant case, which `run` checks."""
    problem = load_problem(file.path)
    cases = {name: replace(case, batches=()) for name, case in problem.cases.items()}
    return replace(problem, cases=cases)


def _checked(gate: Gate, case: str) -> Verdict:
    with closing(gate):
        return gate.check_trials(gate.problem.cases[case])


def _holds(files: Collection[str], named: Candidate) -> bool:
    """Whether its file, or its module's, is among these."""
    if not isinstance(named, Symbol) or isinstance(named.source, Path):
        return str(file_of(named)) in files
    stem = "/" + named.source.replace(".", "/")
    return any(f"/{name}".endswith((f"{stem}.py", f"{stem}/__init__.py")) for name in files)


def _package(candidate: Candidate) -> str | None:
    """PyTorch's own functions belong to neither revision."""
    package = candidate.package if isinstance(candidate, Symbol) else None
    return None if package == "torch" else package


def _moved_command(command: Command, tree: Tree, folder: str) -> Command:
    if Path(folder).parts[:1] == ("..",):
        cause = "build: the spec lies outside the repository, so it cannot build a revision"
        raise InputError.at(command.spec, command.line, cause)
    return replace(command, folder=tree.root / folder, layer=tree.layer)


def _plain(tally: Tally, trees: Trees, base_names: Mapping[str, str]) -> Tally:
    """With the working tree's paths in place of the temporary ones."""
    return Tally(
        [
            one.model_copy(
                update={
                    "note": one.note and trees.plain(one.note),
                    "base_name": base_names.get(one.name),
                }
            )
            for one in tally.benchmarks
        ],
        [replace(one, what=trees.plain(one.what)) for one in dict.fromkeys(tally.regressions)],
        [
            one.model_copy(update={"findings": tuple(map(trees.plain_finding, one.findings))})
            for one in tally.verdicts
        ],
        [trees.plain_finding(finding) for finding in tally.remarks],
    )
