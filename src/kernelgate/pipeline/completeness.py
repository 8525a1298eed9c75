"""Stops a result from passing if a part that was asked for did not run."""

from kernelgate.problem.definition import Problem
from kernelgate.record import Result, Status, warn
from kernelgate.settings import Settings


def require_complete(result: Result, problem: Problem, settings: Settings) -> Result:
    """Returns the result, changed from a pass to `not_run` if a case or a sanitizer did not run.

    If the user chose the CPU, the `needs_gpu` cases and the sanitizer may be left out.
    """
    chose_cpu = result.device == "cpu" and (problem.device == "cpu" or not settings.auto_device)
    left = [case.name for case in result.cases if case.status is Status.NOT_RUN]
    marked = [name for name in left if problem.cases[name].needs_gpu]
    missed = [f"the case {name}" for name in left if not (chose_cpu and name in marked)]
    missed += [t.tool for t in result.sanitizers if t.status is Status.NOT_RUN and not chose_cpu]
    if result.status is not Status.PASSED or not missed:
        return result
    message = f"everything that ran passed, but these did not run: {', '.join(missed)}"
    if marked and not chose_cpu:
        message += ". `--device cpu` leaves out the cases marked `needs_gpu`"
    findings = (*result.findings, warn("not_checked", message))
    return result.model_copy(update={"status": Status.NOT_RUN, "findings": findings})
