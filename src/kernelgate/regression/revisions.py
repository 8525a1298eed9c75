"""Compares two git revisions: finds what a change touches, and lets the two take turns on it."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from kernelgate.build.command import Command
from kernelgate.build.shell import packages_of
from kernelgate.compare.comparison import ComparisonBuilder
from kernelgate.compare.dependencies import DependencyGraph
from kernelgate.compare.pairs import Pair, SpecFile, pair_specs
from kernelgate.errors import InputError
from kernelgate.git import Commit
from kernelgate.pipeline.stages import Pipeline
from kernelgate.problem.definition import Problem
from kernelgate.problem.fields import Suite
from kernelgate.problem.symbol import Candidate, Symbol, file_of, with_file
from kernelgate.record import MACHINE_FAULT, Verdict, has_finding
from kernelgate.regression.base_failure import BaseFailure
from kernelgate.regression.checkouts import Checkout, Checkouts
from kernelgate.regression.comparison import RevisionComparison
from kernelgate.regression.spec_files import read_specs
from kernelgate.settings import Settings
from kernelgate.spec.suite import load_problem
from kernelgate.worker.revision_imports import RevisionImports, homes_among, packages_among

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

    checkouts: Checkouts
    settings: Settings
    specs: Sequence[str]
    threshold: float
    suite: Suite | None = None
    benchmark: str | None = None  # this one alone
    everything: bool = False  # what is unchanged too
    costs: bool = True  # false compares only the time

    def compare(self, base: Commit, head: Commit | None) -> ComparisonBuilder:
        """Without `head`, the working tree takes its place."""
        plan = _Plan(self, self.checkouts.of(base), self.checkouts.of(head))
        with ExitStack() as stack:
            comparisons = plan.build_and_check(stack)
            total = sum(len(pair.benchmarks) for pair, _ in comparisons)
            for pair, comparison in comparisons:
                plan.check_libraries(pair, comparison)
                if self.costs:
                    comparison.compare_costs()
                comparison.time(self.threshold, total)
        return _restore_paths(plan.builder, self.checkouts, plan.base_names)


class _Plan:
    def __init__(self, revisions: Revisions, base: Checkout, head: Checkout) -> None:
        assert base.commit is not None
        self._base, self._head, self._revisions, self.builder = (
            base,
            head,
            revisions,
            ComparisonBuilder(),
        )
        repository = revisions.checkouts.repository
        self._changed = repository.changed(base.commit, head.commit)
        self._compiled = sorted(name for name in self._changed if name.endswith(_COMPILED))
        self._native = bool(self._compiled) or any(
            name.endswith(_BUILD_INPUTS) or Path(name).name in _BUILD_FILES
            for name in self._changed
        )
        self._files = {
            checkout.commit: repository.files(checkout.commit) for checkout in (base, head)
        }
        self._dependencies = DependencyGraph(head.root, [*self._files[head.commit], *self._changed])
        self.base_names: dict[str, str] = {}  # of the benchmarks that were renamed

    def build_and_check(self, stack: ExitStack) -> list[tuple[Pair, RevisionComparison]]:
        """Builds and checks each spec that the change affects, and returns those to be timed.

        A spec is checked in the workers that built it. They end before the next spec is built,
        so memory use does not grow with the number of specs.
        """
        revisions, checkouts, comparisons = self._revisions, (self._base, self._head), []
        specs = read_specs(self.builder, *checkouts, revisions.specs, revisions.benchmark)
        renames = revisions.checkouts.renames(*checkouts, self._changed)
        for pair in pair_specs(self.builder, *specs, renames, revisions.suite, revisions.benchmark):
            self.base_names |= {n: was for n in pair.benchmarks if (was := pair.base_name(n)) != n}
            everything = revisions.everything
            # A package's build may take an hour, and tells nothing that its files do not.
            if (
                not (pair.base.build or pair.head.build)
                or everything
                or self._uses_changed_file(pair)
            ):
                comparison = self._build_both(pair, stack)
                if comparison.touched or everything:
                    cases = comparison.head.problem.cases
                    comparison.benchmarks = {
                        name: (cases[case], direction)
                        for name, (case, direction) in pair.benchmarks.items()
                    }
                    comparison.check()
                    comparisons.append((pair, comparison))
                    continue
                comparison.close()
            self.builder.untimed(pair.benchmarks, "skipped", "nothing that it uses has changed")
        return comparisons

    def check_libraries(self, pair: Pair, comparison: RevisionComparison) -> None:
        """If sources changed and the candidate compiles none, both sides may load one library."""
        if not (comparison.benchmarks and self._compiled) or comparison.head.pool.builds:
            return
        problem, (case, _) = comparison.head.problem, next(iter(comparison.benchmarks.values()))
        if not comparison.imports.strict:  # which has been checked already
            pipeline, _ = self._pipeline(problem, pair, self._base, pair.base, strict=True)
            with suppress(InputError):  # the reference may need head's version of a package
                if has_finding(verdict := _checked(pipeline, case.name), MACHINE_FAULT):
                    for name in list(comparison.benchmarks):
                        comparison.drop(name, verdict)
                    return
        said = f"{problem.name} compiles nothing, so it cannot show what changed in"
        self.builder.remark(UNBUILT, f"{said} {', '.join(self._compiled[:5])}")

    def _build_both(self, pair: Pair, stack: ExitStack) -> RevisionComparison:
        """Builds both. Base's candidate meets head's spec, so that the data are the same."""
        problem, reference = _problem(pair.head), pair.head.reference
        rewritten = reference != pair.base.reference or _is_among(self._changed, reference)
        if rewritten and pair.cases:
            self.builder.remark("changed_benchmark", f"{problem.name}: its reference changed")
        self._revisions.checkouts.add_ignored_data(self._base, self._ignored_data(pair))
        base, _ = self._pipeline(problem, pair, self._base, pair.base)
        head, imports = self._pipeline(problem, pair, self._head, pair.head)
        # If base passes its own spec and not an equal one, a file that the reference uses changed.
        new_reference = rewritten or pair.base.spec == pair.head.spec or self._has_new_helper(pair)
        failure = self._base_failure(pair, rewritten)
        comparison = RevisionComparison(
            base, head, self.builder, imports, failure, new_reference, pair.cases
        )
        stack.callback(comparison.close)
        comparison.build()
        # It may build in its first call, and has no key before that.
        unbuilt = bool(self._compiled) and not head.pool.builds
        old, new = ({build.key for build in pipeline.pool.builds} for pipeline in (base, head))
        failed = head.build().status.against_kernel
        comparison.touched = old != new or unbuilt or failed or self._uses_changed_file(pair)
        return comparison

    def _has_new_helper(self, pair: Pair) -> bool:
        """Whether a module has changed that the reference's file imports."""
        file = file_of(pair.head.reference)
        used = self._dependencies.of_file(str(file)) if file else set()
        candidate = pair.head.candidate and file_of(pair.head.candidate)
        return any(name.endswith(".py") and name != str(candidate) for name in used & self._changed)

    def _base_failure(self, pair: Pair, new_reference: bool) -> BaseFailure:
        checkouts = self._revisions.checkouts

        def base_on_own_spec(case: str) -> Verdict:
            pipeline, _ = self._pipeline(_problem(pair.base), pair, self._base, pair.base)
            return _checked(pipeline, pair.cases[case])

        def head_in_a_copy(case: str) -> Verdict:
            checkouts.add_ignored_data(
                copy := checkouts.to_build_in(self._head), self._ignored_data(pair)
            )
            return _checked(self._pipeline(_problem(pair.head), pair, copy, pair.head)[0], case)

        copied = self._head.commit or pair.head.build or pair.base.build
        return BaseFailure(
            base_on_own_spec,
            None if copied else head_in_a_copy,
            lambda: [
                name for name in checkouts.ignored_files if not (self._base.root / name).exists()
            ],
            has_own_build=bool(pair.base.build or not pair.head.build),
            old_reference_is_lost=new_reference and not file_of(pair.base.reference),
        )

    def _pipeline(
        self, problem: Problem, pair: Pair, checkout: Checkout, file: SpecFile, strict: bool = False
    ) -> tuple[Pipeline, RevisionImports]:
        assert file.candidate is not None
        names, command = self._files[checkout.commit], file.build or pair.head.build
        if command:
            folder = (checkout if file.build else self._head).name_of(command.folder)
            checkout = self._revisions.checkouts.to_build_in(checkout)
            command = _moved_command(command, checkout, folder)
        imports = RevisionImports(
            checkout.working_tree, checkout.root, packages_among(names), not self._compiled
        )
        sides = (pair.base, pair.head)
        if strict or any(one.build or isinstance(one.candidate, Symbol) for one in sides):
            imports = replace(
                imports,
                same_native=not (command or self._native),
                strict=True,
                package=_package(file.candidate),
                source_roots=homes_among(names),
                installed=packages_of(checkout.venv) if command else None,
            )
        candidate = with_file(file.candidate, checkout.root.joinpath)
        return Pipeline(
            replace(problem, build=command), candidate, self._revisions.settings, imports
        ), imports

    def _ignored_data(self, pair: Pair) -> set[str]:
        """What head may read in the working tree, and base would be slower or fail without."""
        if self._head.commit or pair.base.build or pair.head.build:  # head has a copy too
            return set()
        data = {name for name in self._revisions.checkouts.ignored_files if name.endswith(_DATA)}
        if not data:
            return data
        return data & _used(
            DependencyGraph(self._head.root, [*self._files[None], *data]), pair.head
        )

    def _uses_changed_file(self, pair: Pair) -> bool:
        """Whether a file has changed that the spec may use. A build command may read any."""
        built = pair.base.build or pair.head.build
        used = self._dependencies.everything if built else _used(self._dependencies, pair.head)
        native = isinstance(pair.head.candidate, Symbol) and self._native
        return native or not used.isdisjoint(self._changed)


def _used(dependencies: DependencyGraph, spec: SpecFile) -> set[str]:
    assert spec.candidate is not None
    if package := _package(spec.candidate):
        return dependencies.of_package(str(spec.file), package)
    return dependencies.of(str(spec.file), str(file_of(spec.candidate) or spec.file))


def _problem(file: SpecFile) -> Problem:
    """Without the batches of a batch-invariant case, which `run` checks."""
    problem = load_problem(file.path)
    cases = {name: replace(case, batches=()) for name, case in problem.cases.items()}
    return replace(problem, cases=cases)


def _checked(pipeline: Pipeline, case: str) -> Verdict:
    with closing(pipeline):
        return pipeline.check_trials(pipeline.problem.cases[case])


def _is_among(files: Collection[str], named: Candidate) -> bool:
    """Whether its file, or its module's, is among these."""
    if not isinstance(named, Symbol) or isinstance(named.source, Path):
        return str(file_of(named)) in files
    stem = "/" + named.source.replace(".", "/")
    return any(f"/{name}".endswith((f"{stem}.py", f"{stem}/__init__.py")) for name in files)


def _package(candidate: Candidate) -> str | None:
    """PyTorch's own functions belong to neither revision."""
    package = candidate.package if isinstance(candidate, Symbol) else None
    return None if package == "torch" else package


def _moved_command(command: Command, checkout: Checkout, folder: str) -> Command:
    if Path(folder).parts[:1] == ("..",):
        cause = "build: the spec lies outside the repository, so it cannot build a revision"
        raise InputError.at(command.spec, command.line, cause)
    return replace(command, folder=checkout.root / folder, venv=checkout.venv)


def _restore_paths(
    builder: ComparisonBuilder, checkouts: Checkouts, base_names: Mapping[str, str]
) -> ComparisonBuilder:
    """With the working tree's paths in place of the temporary ones."""
    return ComparisonBuilder(
        [
            one.model_copy(
                update={
                    "note": one.note and checkouts.restore_paths(one.note),
                    "base_name": base_names.get(one.name),
                }
            )
            for one in builder.benchmarks
        ],
        [
            replace(one, what=checkouts.restore_paths(one.what))
            for one in dict.fromkeys(builder.regressions)
        ],
        [
            one.model_copy(
                update={"findings": tuple(map(checkouts.restore_finding_paths, one.findings))}
            )
            for one in builder.verdicts
        ],
        [checkouts.restore_finding_paths(finding) for finding in builder.remarks],
    )
