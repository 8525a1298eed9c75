"""Runs a case's plain trials and then its probes, until one fails."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import get_args

from kernelgate.correctness.explain import explain, report, warning
from kernelgate.correctness.form_probes import form_probes, layout_probes
from kernelgate.correctness.growth import Growth
from kernelgate.correctness.kind_base import KindBase
from kernelgate.correctness.loading import with_best_loading
from kernelgate.correctness.lookahead import looking_ahead
from kernelgate.correctness.precautions import Precautions
from kernelgate.correctness.probes import Probe, plain_trials, probes_of
from kernelgate.correctness.runner import Attempt, CheckContext, Runner
from kernelgate.correctness.size_probes import size_probes
from kernelgate.correctness.special_probes import special_probes
from kernelgate.errors import InputError, MachineError, unknown
from kernelgate.finds import RESTORE
from kernelgate.machine import empty_cache
from kernelgate.problem.definition import Case, Trial, derive_seed
from kernelgate.problem.domain import BackwardKind, Domain
from kernelgate.problem.tracebacks import describe
from kernelgate.record import CaseCheck, Finding, ProbeCheck, Status, TrialCheck, Verdict
from kernelgate.threads import SMALL_TRIAL_BYTES
from kernelgate.torch_errors import is_out_of_memory

_SMALL = ("unguarded", "smallest", "odd", "past_warp")
_MOST_EXPLAINED = 3
_CASES_FOR_EACH_KIND, _FEW_CASES = 8, 3


def check_case(context: CheckContext, case: Case) -> CaseCheck:
    """Runs the plain trials and the probes. If one fails, looks for the cause and shrinks it."""
    with open_runner(context) as runner:
        domain, probes, input_bytes = _probes(context, case, context.seed)
        if context.pool.settings.in_process:
            runner.precautions = Precautions(domain.declared)
            probes = [replace(p, milder=()) if p.conditions.limited else p for p in probes]
        probes = [probe for probe in probes if _is_its_turn(context, case, domain, probe)]
        # With large or guessed inputs, two references at a time might not fit in memory.
        ahead = domain.declared and input_bytes <= SMALL_TRIAL_BYTES and not runner.precautions
        progress, failed = _run(runner, [*plain_trials(case, context.seed), *probes], ahead)
        verdict = failed.verdict if failed else Verdict()
        for kind, promised in domain.kinds.items() if not (failed or case.raises) else ():
            needed = (kind in get_args(BackwardKind)) + (kind == "some_gradients")
            if promised and len(case.differentiable) >= needed:
                context.promises.setdefault(kind, False)
        if failed and verdict.status.against_kernel:
            known = _is_repeat(context, case, failed)
            verdict = report(context, failed) if known else explain(runner, failed, domain)
    return progress.check(case, verdict)


def untried_promises(context: CheckContext) -> Iterator[Finding]:
    """Yields a warning for each kind that `domain` promises, and that no case could try."""
    problem = context.problem
    for kind in (kind for kind, tried in context.promises.items() if not tried):
        cause = "it applies to no input, or the reference has no answer there"
        yield Finding(
            code="unused_setting",
            message=f"domain.{kind}: no case that ran could try it: {cause}",
            severity="warning",
            file=None if problem.in_memory else str(problem.path),
            line=problem.lines.get("domain"),
        )


def _is_repeat(context: CheckContext, case: Case, failed: Attempt) -> bool:
    """Counts a failure, and returns whether enough like it in its matrix have been explained.

    Explaining one takes a new worker and up to 15 s of shrinking.
    """
    if case.matrix is None:
        return False
    context.failures[kind := (case.matrix.name, failed.code, failed.probe.code)] += 1
    return context.failures[kind] > _MOST_EXPLAINED


def check_trials(context: CheckContext, case: Case) -> CaseCheck:
    """Runs only the plain trials, and does not shrink a failure."""
    with open_runner(context) as runner:
        progress, failed = _run(runner, plain_trials(case, context.seed))
    return progress.check(case, report(context, failed) if failed else Verdict())


def check_briefly(
    context: CheckContext, case: Case, suspect: str | None, gradients: bool
) -> tuple[CaseCheck, str | None]:
    """Runs the plain trials and the promised probes, and does not explain a failure.

    Returns the check and the name of the trial that failed. The probes whose code is `suspect` run
    first. Without `gradients`, only the outputs are checked.
    """
    with open_runner(context) as runner:
        probes = [
            replace(one, gradients=one.gradients and gradients)
            for one in _promised(context, case, context.seed)
            if gradients or not one.wrt
        ]
        probes.sort(key=lambda probe: not (suspect and probe.code == suspect))
        failed = (progress := _CaseProgress(runner)).first_failure(probes)
    verdict = failed.verdict if failed else Verdict()
    return progress.check(case, verdict), failed.probe.name if failed else None


def replay_trial(
    context: CheckContext, case: Case, name: str, sizes: Mapping[str, int], gradients: bool = True
) -> CaseCheck:
    """Runs only the trial or probe `name`, with `sizes` in place of its own."""
    with open_runner(context) as runner:
        probes = [*plain_trials(case, context.seed), *_probes(context, case, context.seed)[1]]
        known = {one.name: one for probe in probes for one in probe.with_milder()}
        if name not in known:
            lacking = f"the find {name} is not beside it. To get a nightly run's, run `{RESTORE}`"
            cause = lacking if name.endswith(".find") else unknown("trial", name, known)
            raise InputError.at(context.problem.path, None, cause)
        first = context.problem.draw(Trial(case.name, 0, context.seed), context.device)
        own, precautions = first.sizes, Precautions(context.problem.domain(first).declared)
        precautions.notice(first, 0)
        del first
        for size in sizes.keys() - own.keys():
            raise InputError.at(context.problem.path, None, unknown("size", size, own))
        probe = known[name].resized(sizes)
        probe = replace(probe, gradients=probe.gradients and gradients)
        if reason := runner.skip_reason(probe):
            raise InputError.at(context.problem.path, None, f"trial {name} cannot run: {reason}")
        runner.precautions = precautions if context.pool.settings.in_process else None
        progress, failed = _run(runner, [probe])
    return progress.check(case, report(context, failed) if failed else Verdict())


def _run(
    runner: Runner, probes: Sequence[Probe], ahead: bool = False
) -> tuple["_CaseProgress", Attempt | None]:
    def run() -> tuple[_CaseProgress, Attempt | None]:
        with looking_ahead(runner, probes) if ahead else nullcontext(probes) as ready:
            return (progress := _CaseProgress(runner)), progress.first_failure(ready)

    return with_best_loading(runner, probes, run)


def _probes(context: CheckContext, case: Case, seed: int) -> tuple[Domain, list[Probe], int]:
    """Returns the case's domain, its probes, and the bytes of its first trial."""
    first = context.problem.draw(Trial(case.name, 0, seed), context.device)
    domain = context.problem.domain(first)
    if case.raises:
        return domain, [], first.nbytes
    base = KindBase(context.problem, first, domain)
    # The layouts come before `transposed`, whose warning would end the probes of strides.
    probes = [
        *filter(base.can_afford, layout_probes(base)),
        *probes_of(first.trial, first.sizes, domain),
    ]
    probes += [
        *special_probes(base),
        *filter(base.can_afford, [*form_probes(base), *size_probes(base)]),
    ]
    # Unpromised ones come last, since they may crash the worker.
    return domain, sorted(probes, key=lambda probe: not probe.promised), first.nbytes


def _promised(context: CheckContext, case: Case, seed: int) -> list[Probe]:
    """Returns the plain trials, and then the probes that a kernel must pass."""
    probes = _probes(context, case, seed)[1]
    return [*plain_trials(case, seed), *(probe for probe in probes if probe.promised)]


def _is_its_turn(context: CheckContext, case: Case, domain: Domain, probe: Probe) -> bool:
    """The cases of a matrix share the kinds that `domain` does not name, to keep a sweep quick."""
    if probe.few_cases and not probe.promised:
        return _is_among_first(context, case, probe.name, _FEW_CASES)
    if case.matrix and probe.kind == "large_sizes":  # which replaces every jittered size
        jittered = {name for size in domain.sizes for name in size.names}
        rest = {name: one for name, one in case.matrix.values.items() if name not in jittered}
        return _is_among_first(context, case, f"{probe.name} {case.matrix.name} {rest}", 1)
    if not (case.matrix and probe.kind) or probe.kind in domain.kinds:
        return True
    place, count = context.problem.matrix_places[case.name]
    turns = -(-count // _CASES_FOR_EACH_KIND)
    return (place + derive_seed(context.seed, probe.name)) % turns == 0


def _is_among_first(context: CheckContext, case: Case, key: str, count: int) -> bool:
    """Whether the case is one of the first `count` that ask with this key."""
    tried = context.cases_by_probe[key]
    if len(tried) < count:
        tried.add(case.name)
    return case.name in tried


def small_trials(context: CheckContext, case: Case) -> list[tuple[Trial, tuple[str, ...]]]:
    """Returns small trials for compute-sanitizer, each with the inputs to differentiate."""
    with open_runner(context) as runner:
        probes = [p for p in _promised(context, case, context.seed) if p.name.startswith(_SMALL)]
        return [(p.trial, case.differentiable) for p in probes if not runner.skip_reason(p)]


def promised_trials(context: CheckContext, case: Case, seed: int) -> Iterator[Trial]:
    """Yields the trials that a kernel must pass, and that the reference can run."""
    with open_runner(context) as runner:

        def usable(probes: Sequence[Probe]) -> Iterator[Trial]:
            for probe in (one for one in probes if one.promised):
                yield from usable(probe.milder) if runner.skip_reason(probe) else [probe.trial]

        yield from usable(_promised(context, case, seed))


class _CaseProgress:
    """Runs probes, and collects their records and warnings."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._growth = runner, Growth(runner)
        self._trials: list[TrialCheck] = []
        self._probes: list[ProbeCheck] = []
        self._warnings: list[Finding] = []

    def first_failure(self, probes: Iterable[Probe]) -> Attempt | None:
        return next(filter(None, map(self._failure, probes)), None)

    def check(self, case: Case, verdict: Verdict) -> CaseCheck:
        loading = self._runner.context.pool.loading
        return CaseCheck(
            name=case.name,
            status=verdict.status,
            findings=(*verdict.findings, *self._warnings),
            trials=tuple(self._trials),
            probes=tuple(self._probes),
            loading=None if loading == "in_place" else loading,
        )

    def _failure(self, probe: Probe) -> Attempt | None:
        """Runs a probe, and returns the attempt if that fails the case."""
        passed = {one.name for one in self._probes if one.status is Status.PASSED}
        if probe.cheaper and passed.issuperset(probe.shown_by):
            probe = probe.resized(probe.cheaper)
        sized = self._growth.sized(probe) if probe.growth else probe
        attempt = sized if isinstance(sized, str) else self._runner.try_probe(sized)
        if isinstance(attempt, str):
            self._probes.append(ProbeCheck(name=probe.name, status=Status.NOT_RUN, reason=attempt))
            return self.first_failure(probe.milder)
        status = attempt.verdict.status
        if probe.trial.variation.name:
            measured = {"sizes": attempt.record.sizes, "outputs": attempt.record.outputs}
            self._probes.append(
                ProbeCheck(name=probe.name, status=status).model_copy(update=measured)
            )
        else:
            self._trials.append(attempt.record)
        if probe.promised or status in (Status.PASSED, Status.NOT_RUN, Status.REJECTED):
            return None if attempt.passed else attempt
        self._warnings.append(said := warning(self._runner.context, attempt))
        self._runner.context.settled[probe.code] = "a similar probe has already failed"
        if self._runner.context.has_lost_gpu:
            raise MachineError(f"a probe has ended this process's CUDA context: {said.message}")
        if not attempt.is_only_inaccurate:  # the candidate may have corrupted its worker's memory
            self._runner.restart()
        return None


@contextmanager
def open_runner(context: CheckContext) -> Iterator[Runner]:
    with scratch_folder() as folder:
        yield (runner := Runner(context, folder))
        runner.release()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yields a temporary folder for the outputs that a worker sends.

    If this process runs out of memory inside the block, raises `MachineError`, because that says
    nothing about the kernel.
    """
    try:
        with tempfile.TemporaryDirectory(prefix="kernelgate-") as folder:
            yield Path(folder)
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error) and not isinstance(error, MachineError):
            raise MachineError(f"the check ran out of memory. {describe(error)}") from error
        raise
    finally:
        with suppress(RuntimeError):  # a candidate in this process may have broken the CUDA context
            empty_cache()
