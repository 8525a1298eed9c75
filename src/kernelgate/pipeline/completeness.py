"""Decides which cases can run here, and stops a result from passing if a part did not run."""

from collections.abc import Sequence
from typing import get_args

import torch

from kernelgate.environment import Device
from kernelgate.machine import why_no_gpu
from kernelgate.problem.definition import Case, Problem
from kernelgate.problem.domain import Mode
from kernelgate.problem.requirement import is_met
from kernelgate.record import Result, Status, warn
from kernelgate.settings import Settings
from kernelgate.text import listed


def why_cpu() -> str:
    return why_no_gpu() or "the device is set to cpu"


def why_unmet(requires: Sequence[str], device: Device) -> str | None:
    capability = torch.cuda.get_device_capability() if requires and device == "cuda" else None
    if is_met(requires, capability):
        return None
    here = f"this GPU is sm{capability[0]}{capability[1]}" if capability else why_cpu()
    return f"requires {' or '.join(requires)}: {here}"


def why_not_here(case: Case, device: Device) -> str | None:
    if case.needs_gpu and device == "cpu":
        return f"needs a GPU: {why_cpu()}"
    return why_unmet(case.requires, device)


def require_complete(result: Result, problem: Problem, settings: Settings) -> Result:
    """Returns the result, changed from a pass to `not_run` if a case or a sanitizer did not run.

    If the user chose the CPU, whatever needs a GPU may be left out.
    """
    chose_cpu = result.device == "cpu" and (problem.device == "cpu" or not settings.auto_device)
    left = [case.name for case in result.cases if case.status is Status.NOT_RUN]
    marked = {
        name for name in left if result.device == "cpu" and why_not_here(problem.cases[name], "cpu")
    }
    missed = [f"the case {name}" for name in left if not (chose_cpu and name in marked)]
    missed += [t.tool for t in result.sanitizers if t.status is Status.NOT_RUN and not chose_cpu]
    probes = (probe for case in result.cases for probe in case.probes if not chose_cpu)
    missed += {p.name for p in probes if p.name in get_args(Mode) and p.status is Status.NOT_RUN}
    if result.status is not Status.PASSED or not missed:
        return result
    message = f"everything that ran passed, but these did not run: {listed(missed)}"
    if marked and not chose_cpu:
        message += ". `--device cpu` leaves out the cases that need a GPU"
    findings = (*result.findings, warn("not_checked", message))
    return result.model_copy(update={"status": Status.NOT_RUN, "findings": findings})
