"""Turns a failed trial into findings: what went wrong, its cause, and a command to replay it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from kernelgate.correctness.runner import Attempt, CheckContext, Runner
from kernelgate.correctness.shrink import shrink
from kernelgate.problem.domain import Domain
from kernelgate.record import Finding, Status, Verdict

_VALUE_CODES = ("wrong_value", "not_finite", "output_not_written")
_NOT_TRIED_AGAIN = ("out_of_memory", "inputs_differ", "not_deterministic", "seed_ignored")
# The guard bands around an input hold extreme values. Reading one makes the error at least this
# many times larger than with bands of zeros.
_GUARD_READ_FACTOR = 1e3

_STALE_RESULT = Finding(
    code="stale_result",
    message="it returned the same result as for earlier inputs. An input tensor may be reused with "
    "new values, so compute the result on each call",
)
_STALE_STATE = Finding(
    code="stale_state",
    message="a new instance passes this trial, so the old one cached something from earlier "
    "weights or inputs. Weights may change in place, so read them on each call",
)
_NOT_REPEATABLE = Finding(
    code="not_repeatable",
    message="it passes this trial after a restart: the result depends on earlier calls, or a race",
)
_READ_OUTSIDE = Finding(
    code="out_of_bounds_read",
    message="the result depends on the memory just outside an input, or in the gaps that its "
    "strides leave",
)


def explain(runner: Runner, failed: Attempt, domain: Domain) -> Verdict:
    """Returns a failure's verdict, after rerunning the trial to find its cause and shrink it."""
    worth_it = failed.verdict.status in (Status.INCORRECT, Status.CRASHED) and failed.in_values
    stops = runner.context.pool.settings.debug or runner.context.has_lost_gpu
    if not worth_it or stops or failed.code in _NOT_TRIED_AGAIN:
        return report(runner.context, failed)
    runner.restart()
    alone = runner.attempt(failed.probe)
    if alone.code != failed.code:
        # These probes name their own cause: a race, or memory that is reused after a warm-up.
        has_own_cause = failed.probe.conditions.stream or failed.probe.trial.variation.later_calls
        from_earlier_calls = alone.passed and failed.code in _VALUE_CODES and not has_own_cause
        causes = (
            [_cause_from_earlier_calls(failed)] if from_earlier_calls else list(_causes(failed))
        )
        return _verdict(runner.context, failed, failed, causes, replay=False)
    causes = list(_causes(failed))
    gaps = failed.probe.conditions.view == "strided"  # the gaps hold guard values too
    if failed.code in _VALUE_CODES and not gaps and _reads_outside(runner, alone):
        causes.insert(0, _READ_OUTSIDE)
    smallest = shrink(runner, alone, domain.sizes)
    return _verdict(runner.context, failed, smallest, causes)


def report(context: CheckContext, failed: Attempt) -> Verdict:
    """Returns the verdict for a failed attempt, without running anything more."""
    return _verdict(context, failed, failed, list(_causes(failed)))


def warning(context: CheckContext, failed: Attempt) -> Finding:
    """Returns the warning for a failed probe of something that the problem does not promise."""
    probe, seen = failed.probe, failed.verdict.findings[0]
    message = f"{_where(failed)}: it fails when {probe.what}. {seen.message.splitlines()[0]}"
    if probe.kind and not context.problem.is_problem_file:
        message += (
            f"\n  `{probe.kind}: true` under `domain` makes this a failure, and `false` skips it"
        )
    changes = {"code": probe.code, "message": message, "severity": "warning"}
    return seen.model_copy(update=changes | _case_and_replay(context, failed))


def _cause_from_earlier_calls(failed: Attempt) -> Finding:
    if failed.repeated:
        return _STALE_RESULT
    return _STALE_STATE if failed.state_changed else _NOT_REPEATABLE


def _reads_outside(runner: Runner, loud: Attempt) -> bool:
    """Whether the error disappears or gets much smaller when the guard bands hold zeros."""
    quiet = runner.attempt(
        replace(loud.probe, conditions=replace(loud.probe.conditions, bands="zero"))
    )
    if quiet.passed or (loud.code, quiet.code) == ("not_finite", "wrong_value"):
        return True
    errors = [
        max((o.error.max_abs for o in one.record.outputs), default=0) for one in (loud, quiet)
    ]
    return bool(quiet.record.outputs) and errors[0] > _GUARD_READ_FACTOR * errors[1]


def _causes(failed: Attempt) -> Iterator[Finding]:
    if failed.probe.code and failed.verdict.status is not Status.REJECTED:
        message = f"the plain trials passed, and here {failed.probe.what}"
        yield Finding(code=failed.probe.code, message=message)
    # A candidate that has passed the plain trials has the right weights, unless a probe sets them.
    of_weights = not failed.probe.code or failed.probe.trial.variation.new_constants
    if failed.code in _VALUE_CODES and failed.unmatched and of_weights:
        names = ", ".join(failed.unmatched[:8])
        message = f"{names} could not be copied: no weight of the candidate has that name and shape"
        yield Finding(code="state_mismatch", message=message)
    if failed.other_loading:
        yield failed.other_loading


def _verdict(
    context: CheckContext,
    first: Attempt,
    shown: Attempt,
    causes: list[Finding],
    replay: bool = True,
) -> Verdict:
    """Builds the verdict from `shown`, which is `first` after shrinking.

    `replay` is false if the trial does not fail alone. The command then reruns the whole case.
    """
    where, sizes, before = _where(shown), _listed(first.record.sizes), ""
    if shown.record.sizes != first.record.sizes:
        where, before = f"{where}, shrunk from ({sizes})", f"at ({sizes}), "
    messages = [f"{where}: {finding.message}" for finding in shown.verdict.findings]
    messages[-1] += "".join(f"\n  {before}{pattern}" for pattern in first.patterns)
    seen = [
        finding.model_copy(update={"message": message})
        for finding, message in zip(shown.verdict.findings, messages, strict=True)
    ]
    verdict = Verdict(status=shown.verdict.status, findings=(*seen, *causes))
    snapshot = shown.snapshot
    if snapshot and not replay:
        snapshot = replace(snapshot, in_one_call=False)
    kept = context.keep(snapshot, verdict) if context.keep else None
    placed = _case_and_replay(context, shown, replay)
    findings = (one.model_copy(update=placed) for one in filter(None, [*verdict.findings, kept]))
    return Verdict(status=verdict.status, findings=tuple(findings))


def _case_and_replay(
    context: CheckContext, attempt: Attempt, replay: bool = True
) -> dict[str, str]:
    trial = attempt.probe.trial
    alone = {"trial": attempt.probe.name, "trial_sizes": trial.variation.sizes} if replay else {}
    return {"case": trial.case, "reproduce": context.reproduce(cases=[trial.case], **alone)}


def _where(attempt: Attempt) -> str:
    sizes = _listed(attempt.record.sizes)
    return f"trial {attempt.probe.name}" + (f" ({sizes})" if sizes else "")


def _listed(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())
