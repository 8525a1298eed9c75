"""Chooses the parts of the script that a failure needs, and writes it beside the tensors."""

import ast
import hashlib
import re
import shlex
from pathlib import Path
from typing import Any, get_args

import jinja2
import torch
from torch import Tensor

from kernelgate.correctness.replay import expressions
from kernelgate.correctness.replay.imports import import_of, own_paths, portable_pickle
from kernelgate.correctness.replay.tolerances import closes_of, keywords_of
from kernelgate.correctness.snapshot import Snapshot
from kernelgate.problem.definition import Problem
from kernelgate.problem.domain import InputKind, Variation
from kernelgate.problem.strides import has_strides, laid_out_as
from kernelgate.problem.symbol import Candidate, InMemory
from kernelgate.problem.tensors import map_tensors, tensors_in
from kernelgate.problem.tracebacks import describe
from kernelgate.record import Finding, Verdict, warn
from kernelgate.worker.child.guarded_buffer import INPUT_BAND_FILLS
from kernelgate.worker.child.modes import values_for_capture

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_TEMPLATES.filters["literal"] = ascii
_MOST_NAME_BYTES = 200
_UNLOADABLE = "an input holds an object whose class or function cannot be imported"
_MISSING = "the {0} cannot be imported. Define it at the top of a file, or set `{0}` in the script"

# The findings that the script repeats. After any other, it never says that the result matches.
_REPEATED = (
    *("wrong_value", "not_finite", "output_not_written", "exception", "no_gradient", "opcheck"),
    *("wrong_shape", "wrong_dtype", "wrong_device", "wrong_strides", "out_of_bounds_read"),
    *("input_modified", "state_modified", "state_mismatch", "parameter_ignored"),
    *("input_scale", "input_sign", "edge_size", "strided_input", "misaligned_input"),
    *("fails_in_graph", "fails_compiled", "empty_batch", "gradient_views", "some_gradients"),
    *(
        "edge_arguments",
        "edge_integers",
        "large_sizes",
        "other_sizes",
        "other_axes",
        "equal_inputs",
        "loading_unclear",
    ),
    *get_args(InputKind),
)


def save(
    snapshot: Snapshot, verdict: Verdict, problem: Problem, candidate: Candidate, folder: Path
) -> Finding:
    """Writes `CASE.pt` and `replay_CASE.py`. The finding gives the command, or what went wrong."""
    name = _file_name(snapshot.draw.trial.case)
    path = folder / f"replay_{name}.py"
    try:
        script = _Script(snapshot, verdict, problem, candidate)
        torch.save(script.data, folder / f"{name}.pt")
        path.write_text(script.text(f"{name}.pt"), "utf-8")
    except Exception as error:  # it must not hide the verdict
        return warn("not_saved", f"the failure could not be saved: {describe(error)}")
    message = f"`python {shlex.quote(str(path))}` reruns the saved trial"
    if script.limit:
        message += f", but cannot tell when it is fixed: {script.limit}"
    elif snapshot.has_alternatives:
        message += ". Unlike the check, it accepts no other result at ties or unstable values"
    return warn("saved", message)


class _Script:
    """`data` is what the script loads, and `limit` is why it cannot confirm a fix, if it cannot.

    With a blind spot, it still makes the call and the checks that it can.
    """

    def __init__(
        self, snapshot: Snapshot, verdict: Verdict, problem: Problem, candidate: Candidate
    ) -> None:
        self._snapshot, self._problem, self._candidate = snapshot, problem, candidate
        draw = snapshot.draw
        judge = InMemory.of(problem.judge()) if problem.judge else None
        given = {"kernel": candidate, "setup": problem.setup, "judge": judge}
        self._imports = {role: import_of(one, role) for role, one in given.items() if one}
        self._outputs = expressions.outputs(snapshot)
        self._compares = self._outputs is not None and not problem.randomness
        self._tensors = {n: one for n, one in _by_name(draw.inputs).items() if has_strides(one)}
        self._free = {*draw.written, *snapshot.changed_by_reference}
        # The script has guard bands around the inputs, and none around what the kernel allocates.
        inputs = tuple(f" of {name}" for name in draw.inputs)
        self._codes = [
            one.code
            for one in verdict.findings
            if not (one.code == "out_of_bounds_write" and one.message.endswith(inputs))
        ]
        self._wrote_outside = len(self._codes) < len(verdict.findings)
        self.data = self._data()
        values = map_tensors(lambda tensor: None, [self.data["inputs"], self.data["init"]])
        self._unloadable = None if portable_pickle(values) else _UNLOADABLE
        self._missing = {r: _MISSING.format(r) for r, one in self._imports.items() if not one.code}
        self._blind_spot = self._find_blind_spot()
        self.limit = self._unloadable or next(iter(self._missing.values()), self._blind_spot)

    def text(self, data_file: str) -> str:
        snapshot, problem, draw = self._snapshot, self._problem, self._snapshot.draw
        imports, data = self._imports, self.data
        every = [*data["tolerances"].values(), *(one["bounds"] for one in data.get("closes", ()))]
        file = problem.path.resolve() if problem.is_problem_file else None
        text = _TEMPLATES.get_template("script.py.template").render(
            mode=snapshot.conditions.mode,
            guarded=snapshot.conditions.guarded,
            band_fill=INPUT_BAND_FILLS[snapshot.conditions.bands],
            copies_state=snapshot.copies_state,
            data_file=data_file,
            data=data,
            draw=draw,
            codes=self._codes,
            unloadable=self._unloadable,
            missing=self._missing,
            blind_spot=self._blind_spot,
            must_change=self._must_change(),
            imports=imports,
            paths=own_paths() if problem.in_memory or isinstance(self._candidate, InMemory) else [],
            problem_file=file and str(file),
            jitters=file and b"popcorn_pri" in file.read_bytes(),
            arguments=None if problem.setup else expressions.arguments(self._candidate, draw),
            outputs=self._outputs or {},
            compares=self._compares,
            nested=expressions.nested(snapshot) if problem.judge and self._compares else None,
            bounds={name for own in every for name in own},
            has_complex=any(one.truth.is_complex() for one in snapshot.expected),
            zero_gradients=[n for n in snapshot.gradients if n not in snapshot.reference.gradients],
            wrote_outside=self._wrote_outside,
        )
        return _without_unused_imports(text)

    def _data(self) -> dict[str, Any]:
        snapshot, problem, draw = self._snapshot, self._problem, self._snapshot.draw
        made, unjudged = draw.construction, len(snapshot.outputs) if problem.judge else 0
        free = _by_name({name: one for name, one in draw.inputs.items() if name in self._free})
        data: dict[str, Any] = {
            "inputs": draw.inputs,
            "state": {key: tensor.detach() for key, tensor in draw.state.items()},
            "result": snapshot.result,
            "truth": snapshot.truth,
            "tensors": self._tensors,  # the same objects as in `inputs`, also after loading
            "read_only": [
                n for n in (*self._tensors, *draw.state) if n not in {*free, *self._free}
            ],
            "sizes": draw.sizes,
            "init": (made.args, dict(made.kwargs)),
            "dtype": made.dtype,
            "forms": {
                one.name: (list(one.truth.shape), one.dtype, one.truth.device.type)
                for one in snapshot.expected
            },
            "tolerances": {one.name: keywords_of(one) for one in snapshot.expected[unjudged:]},
            "gradients": snapshot.gradients,
            "output_gradients": snapshot.output_gradients,
            "seeds": {purpose: draw.trial.seed_for(purpose) for purpose in ("constructor", "call")},
            **{role: one.pickled for role, one in self._imports.items() if one.pickled},
        }
        if problem.judge:
            data["closes"] = closes_of(snapshot, problem)
        if problem.same_strides and not snapshot.conditions.view:
            pairs = zip(snapshot.outputs, snapshot.reference.outputs, strict=True)
            data["strides"] = {one.name: own.stride() for one, own in pairs if own.numel()}
        if snapshot.conditions.mode == "cuda_graph":
            others = values_for_capture(problem, draw, bool(problem.setup))
            data["capture"] = {
                name: laid_out_as(own, other)
                for (name, own), other in zip(_by_name(draw.inputs).items(), others, strict=True)
                if name in self._tensors
            }
        return data

    def _must_change(self) -> list[str]:
        """The inputs that may not stay as they are, even if that is within the tolerance."""
        draw = self._snapshot.draw
        if "output_not_written" not in self._codes or draw.trial.variation != Variation():
            return []
        return [name for name in draw.in_place if name in self._snapshot.changed_by_reference]

    def _find_blind_spot(self) -> str | None:
        snapshot, draw = self._snapshot, self._snapshot.draw
        for code in (code for code in self._codes if code not in _REPEATED):
            return f"the script does not check for `{code}`"
        if not snapshot.in_one_call:
            return "the failure needs more than this one call"
        if snapshot.conditions.held and draw.device == "cuda":
            return "the check delayed the GPU's current stream, and the script does not"
        if snapshot.own_weights and draw.has_weights_from_device:
            return "the check drew the candidate's large weights on the GPU, and the script cannot"
        if self._problem.randomness:
            return "the truth depends on the random numbers that the kernel draws"
        if self._outputs is None:
            return "the keys of the result cannot be written in a script"
        others = _by_name({n: one for n, one in draw.inputs.items() if n not in draw.written})
        if "input_modified" in self._codes and others.keys() - set(self.data["read_only"]):
            return "the script cannot check every input for changes"
        return None


def _by_name(inputs: dict[str, Any]) -> dict[str, Tensor]:
    """Returns the inputs' tensors. Those inside a list or another container are numbered."""
    return {
        name if tensor is value else f"{name}[{index}]": tensor
        for name, value in inputs.items()
        for index, tensor in enumerate(tensors_in(value))
    }


def _without_unused_imports(text: str) -> str:
    used = {node.id for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name)}
    return re.sub(
        r"^(?:from \S+ )?import (\w+).*\n",
        lambda line: line[0] * (line[1] in used),
        text,
        flags=re.M,
    )


def _file_name(case: str) -> str:
    name = re.sub(r"[^\w.-]", lambda found: f"%{ord(found[0]):x}", case)
    if len(whole := name.encode()) <= _MOST_NAME_BYTES:
        return name
    start = whole[: _MOST_NAME_BYTES - 13].decode(errors="ignore")
    return f"{start}-{hashlib.sha256(whole).hexdigest()[:12]}"
