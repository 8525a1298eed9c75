"""Calls the function and the reference on a draft's inputs, to see what one call cannot show."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import nn

from kernelgate._torch_compat import tree_leaves
from kernelgate.errors import InputError
from kernelgate.problem.backward import gradients
from kernelgate.problem.definition import Problem, Trial
from kernelgate.problem.domain import Variation
from kernelgate.problem.model_runner import ModelRunner
from kernelgate.problem.pyfile import as_input_error
from kernelgate.problem.tensors import digests, tensors_in
from kernelgate.spec.yaml_spec import load_yaml_spec

CASE = "observed"


class Rehearsal:
    """`files` are a draft that has every tensor under `may_overwrite`, and its generators."""

    def __init__(self, files: Mapping[str, str], function: type[nn.Module], folder: Path) -> None:
        self._function = function
        own = Path(tempfile.mkdtemp(dir=folder))
        paths = [own / Path(name).name for name in files]
        for path, text in zip(paths, files.values(), strict=True):
            path.write_text(text, "utf-8")
        self._problem: Problem = load_yaml_spec(paths[0], None)

    def changed_by_reference(self, sizes: Mapping[str, int] = {}) -> list[str]:
        return self._changed(self._problem.reference, "the reference", sizes)

    def changed_by_function(self, sizes: Mapping[str, int] = {}) -> list[str]:
        return self._changed(self._function, "the function", sizes)

    def why_not(self, size: str, values: list[int]) -> str:
        """Returns why the size cannot have all these values, or "" if it can."""
        for value in values:
            try:
                self.changed_by_reference({size: value})
            except InputError:
                if value == 1:  # `check` skips a probe that the reference refuses
                    continue
                return f"the reference fails at {value}"
            try:
                self.changed_by_function({size: value})
            except InputError:
                return f"the function fails at {value}, which may be a bug"
        return ""

    def _changed(self, model: type[nn.Module], role: str, sizes: Mapping[str, int]) -> list[str]:
        """Returns the inputs that the call or its backward pass changes. Raises `InputError`."""
        problem = self._problem
        trial = Trial(CASE, 0, 0, Variation(sizes=sizes))
        draw, runner = problem.draw(trial, problem.device or "cpu"), ModelRunner(model, role=role)
        before = digests(draw.inputs)
        with as_input_error(f"{role} failed:", None):
            runner.prepare(draw)
            call = runner.bind(problem.cases[CASE].differentiable)
            with torch.set_grad_enabled(bool(call.leaves)):
                outputs = tensors_in(tree_leaves(call()))  # a call in place may return nothing
            gradients(outputs, runner.cotangents(outputs), call.leaves)
            after = digests(draw.inputs)
        return [name for name in before if before[name] != after[name]]
