"""The tensors of a failed trial, for `--save` and `--debug`."""

import inspect
import pdb
import pickle
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Any

import torch
from torch import Tensor

from kernelgate.errors import MachineError
from kernelgate.problem.definition import Problem, TrialData
from kernelgate.problem.symbol import Candidate, InMemory, file_of
from kernelgate.problem.tracebacks import describe
from kernelgate.record import Verdict

_SCRIPT = Path(__file__).with_name("replay.py.template")


@dataclass(frozen=True)
class Snapshot:
    """`result` and `truth` hold the outputs and then the gradients, by name."""

    draw: TrialData  # its inputs are laid out as the candidate got them
    result: dict[str, Tensor]  # empty if the call did not return
    truth: dict[str, Tensor]
    tolerances: dict[str, tuple[float, float]]  # atol and rtol
    dtypes: dict[str, torch.dtype]  # that the result must have
    gradients: list[str]
    output_gradients: list[Tensor]


def save(snapshot: Snapshot, problem: Problem, candidate: Candidate, folder: Path) -> Path:
    """Writes `CASE.pt` and the script `replay_CASE.py`, whose path it returns."""
    draw, made = snapshot.draw, snapshot.draw.construction
    name = re.sub(r"[^\w.-]", lambda found: f"%{ord(found[0]):x}", draw.trial.case)[-200:]
    data = {
        **{key: value for key, value in vars(snapshot).items() if key != "draw"},
        "inputs": draw.inputs,
        "state": {key: tensor.detach() for key, tensor in draw.state.items()},
        "init": (made.args, dict(made.kwargs)),
        "dtype": made.dtype,
        "in_place": draw.in_place,
        "seeds": {purpose: draw.trial.seed_for(purpose) for purpose in ("constructor", "call")},
    }
    source, attribute, data["kernel"] = _location(candidate)
    values = {
        "data": f"{name}.pt",
        "problem": str(problem.path.resolve()) if problem.is_problem_file else None,
        "source": source,
        "name": attribute,
        "by_name": draw.passing == "name",
        "device": draw.device,
        "paths": _own_paths() if isinstance(candidate, InMemory) else [],
    }
    text = Template(_SCRIPT.read_text("utf-8")).substitute({k: ascii(v) for k, v in values.items()})
    script = folder / f"replay_{name}.py"
    try:
        torch.save(data, folder / f"{name}.pt")
        script.write_text(text, "utf-8")
    except Exception as error:
        raise MachineError(f"the failure could not be saved: {describe(error)}") from None
    return script


def inspect_in_pdb(snapshot: Snapshot, verdict: Verdict) -> None:
    print(*(finding.message for finding in verdict.findings), sep="\n", file=sys.stderr)
    print("pdb has `inputs`, `result` and `truth`, each a dict by name.", file=sys.stderr)
    try:
        _failed_trial(snapshot.draw.inputs, snapshot.result, snapshot.truth)
    except AssertionError as error:
        pdb.post_mortem(error.__traceback__)


def _failed_trial(inputs: dict[str, Any], result: dict[str, Any], truth: dict[str, Any]) -> None:
    raise AssertionError("look at `inputs`, `result` and `truth`")


def _location(candidate: Candidate) -> tuple[str | None, str, bytes | None]:
    """The candidate's file or module and its name there, or else the candidate itself, pickled."""
    if isinstance(candidate, Path):
        return str(candidate.resolve()), "ModelNew", None
    if isinstance(candidate, InMemory):
        target, file = (
            candidate.target,
            getattr(sys.modules.get(str(candidate.source)), "__file__", ""),
        )
        top_level = inspect.isfunction(target) and target.__globals__.get(candidate.name) is target
        if top_level and file and not target.__globals__.get("__package__"):
            return file, candidate.name, None
        with suppress(Exception):  # a lambda, a nested function, or an object that holds one
            if b"__main__" not in (pickled := pickle.dumps(target)):
                return None, candidate.name, pickled
        return None, candidate.name, None
    if str(candidate).startswith("torch.ops"):  # importing its package registers the operator
        return candidate.package, str(candidate).replace(":", "."), None
    own = file_of(candidate)
    return str(own.resolve() if own else candidate.source), candidate.name, None


def _own_paths() -> list[str]:
    """The folders that pytest or the user has added to the import path."""
    folders = (Path(entry).resolve() for entry in sys.path)
    return [
        str(one)
        for one in folders
        if not one.is_relative_to(sys.base_prefix) and not one.is_relative_to(sys.prefix)
    ]
