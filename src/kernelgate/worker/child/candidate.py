"""Imports a candidate: a file's `ModelNew`, or a function or a class by its name."""

from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from kernelgate.errors import InputError, NeedsGpuError
from kernelgate.problem.arguments import ArgumentError, parameters_of
from kernelgate.problem.definition import Problem, TrialData
from kernelgate.problem.symbol import Candidate, NoModelError, Symbol
from kernelgate.problem.tracebacks import describe
from kernelgate.record import Finding, Status, VerdictError


def import_candidate(
    candidate: Candidate,
    problem: Problem | None,
    gpu_missing: bool,
    load: Callable[[Path], ModuleType],
    any_class: bool,
) -> type[nn.Module]:
    """Imports the candidate and returns its model class.

    `gpu_missing` means that the spec needs a GPU and the run has none. A package that fails to
    import is then reported as needing a GPU, since it may not have been built.
    """
    if isinstance(candidate, Path):
        model = getattr(load(candidate), "ModelNew", None)
        if isinstance(model, type) and issubclass(model, nn.Module):
            return model
        message = "the file must define `ModelNew`, a torch.nn.Module"
        finding = Finding(code="no_model", message=message, file=str(candidate))
        raise VerdictError(Status.COMPILE_ERROR, finding)
    try:
        return candidate.model(load, any_class)
    except (ImportError, OSError, NoModelError) as error:
        if gpu_missing and candidate.package:
            raise NeedsGpuError(describe(error)) from None
        if isinstance(error, NoModelError):
            code, message = "no_model", str(error)
        elif isinstance(error, ModuleNotFoundError) and error.name == candidate.package:
            code = "import_error"
            message = f"{describe(error)}. Install it, as with `pip install -e .`"
        else:
            raise
    file, line = named_at(candidate, problem)
    finding = Finding(code=code, message=message, file=file, line=line)
    raise VerdictError(Status.COMPILE_ERROR, finding)


def import_setup(
    setup: Symbol, own_candidate: bool, load: Callable[[Path], ModuleType]
) -> Callable[..., Any]:
    try:
        function: Callable[..., Any] = setup.find(load)
        if not callable(function):
            raise NoModelError(f"{setup} is not a function")
    except NoModelError as error:
        raise ArgumentError(f"`setup` cannot be loaded: {error}") from None
    if not (own_candidate or "candidate" in parameters_of(function)):
        raise ArgumentError(
            "`setup` has no parameter `candidate`, so it would never call this one. Add that "
            "parameter, or name the candidate in the spec"
        )
    return function


def named_at(candidate: Candidate, problem: Problem | None) -> tuple[str | None, int | None]:
    """Returns the file and line to report for an error with no frame in the candidate's code."""
    if isinstance(candidate, Path):
        return str(candidate), None
    if problem and problem.candidate and problem.candidate.absolute() == candidate:
        return str(problem.path), problem.lines.get("candidate")
    return (str(candidate.source) if isinstance(candidate.source, Path) else None), None


def require_no_state(problem: Problem, draw: TrialData) -> None:
    """Raises `InputError` if the reference has state that a function candidate cannot receive.

    A function gets only the inputs and `init`. Constant buffers are allowed, since it can compute
    them itself.
    """
    if draw.construction.args:
        cause = "a function cannot take what `get_init_inputs` gives. Write a spec with `init`"
        raise InputError.at(problem.path, None, cause)
    held = [name for name, _ in draw.reference_model.named_parameters()]
    if held := list(draw.state) if "state" in problem.lines else held:
        cause = (
            f"the reference holds {', '.join(held[:5])}, which a function cannot be given. "
            "Make them inputs, or name a torch.nn.Module class in place of the function"
        )
        line = problem.lines.get("state") or problem.lines.get("reference")
        raise InputError.at(problem.path, line, cause)
