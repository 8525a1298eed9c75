"""Runs a spec's `judge`, which replaces the comparison of the outputs' values."""

import ast
from collections import namedtuple
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from pydantic import ValidationError
from torch import Tensor

from kernelgate.correctness.bounds import Expected
from kernelgate.correctness.compare import compare
from kernelgate.correctness.truth import fitted
from kernelgate.errors import InputError, unknown
from kernelgate.problem.arguments import ArgumentError, asked_for
from kernelgate.problem.definition import Problem, TrialData
from kernelgate.problem.fields import is_float8
from kernelgate.problem.model_runner import CallResult
from kernelgate.problem.outputs import Layout
from kernelgate.problem.pyfile import as_input_error
from kernelgate.problem.tensors import bits_of, main_dtype, map_tensors, plain, tensors_in
from kernelgate.problem.tolerance import Tolerance, is_integer
from kernelgate.problem.tracebacks import describe, place_of
from kernelgate.record import Finding, OutputCheck
from kernelgate.torch_errors import is_out_of_memory

_CODE = "wrong_value"


class Comparison(NamedTuple):
    got: Tensor
    expected: Expected
    check: OutputCheck
    finding: Finding | None


class _NotCloseError(AssertionError):
    pass


def compare_result(
    problem: Problem,
    draw: Callable[[], TrialData],
    got: CallResult,
    tensors: Sequence[Tensor],
    expected: Sequence[Expected],
) -> tuple[list[Comparison], list[Finding]]:
    """`tensors` stand for the outputs and gradients of `got`. The findings are the judge's."""
    comparisons, findings = list[Comparison](), list[Finding]()
    pairs = list(zip(tensors, expected, strict=True))
    if problem.judge:
        count = len(got.outputs)
        got = replace(got, outputs=list(tensors[:count]))
        comparisons, findings = run_judge(problem, draw(), got, expected[:count])
        pairs = pairs[count:]
    return comparisons + [Comparison(*pair, *compare(*pair)) for pair in pairs], findings


def run_judge(
    problem: Problem, draw: TrialData, got: CallResult, expected: Sequence[Expected]
) -> tuple[list[Comparison], list[Finding]]:
    """Returns the comparisons that `close` made, and a finding if the judge itself objects.

    The judge runs on the CPU: on a GPU, a wrong index would end this process's CUDA context. It
    first gets the reference's own result, which tests it and gives `close` the reference's errors.
    """
    judge = _Judge(problem, draw, got.layout, expected)
    own = [one.truth.to(one.dtype) if one.reference is None else one.reference for one in expected]
    theirs: list[tuple[Tensor, Tensor]] = []

    def note(ours: Any, true: Any, output: str | None = None, **bounds: Any) -> bool:
        pair = _tensors(ours, true)
        judge.expect(*pair, output, bounds, len(theirs))
        theirs.append(pair)
        return True

    accepts_reference = False
    where = str(problem.error(("judge",), "it fails on the reference's own result:"))
    with as_input_error(where, None), suppress(AssertionError):
        accepts_reference = judge.call(own, note)

    made: list[Comparison] = []

    def close(ours: Any, true: Any, output: str | None = None, **bounds: Any) -> bool:
        ours, true = _tensors(ours, true)
        wanted = judge.expect(ours, true, output, bounds, len(made))
        for reference, same in theirs[len(made) : len(made) + 1]:
            if (
                judge.has_reference
                and reference.dtype == ours.dtype
                and bits_of(same).equal(bits_of(true))
            ):
                wanted = replace(wanted, reference=reference)
        made.append(Comparison(ours, wanted, *compare(ours, wanted)))
        if made[-1].finding:
            raise _NotCloseError(made[-1].finding.message)
        return True

    try:
        objection = (
            None
            if judge.call(got.outputs, close)
            else Finding(code=_CODE, message="the judge returned False")
        )
    except _NotCloseError:
        return [*(one for one in made[:-1] if not one.finding), made[-1]], []
    except Exception as error:
        if is_out_of_memory(error) or isinstance(error, InputError):
            raise
        file, line = place_of(error, None) or (None, None)
        message = f"the judge raised {describe(error)}"
        objection = Finding(
            code=_CODE, message=message, file=str(file) if file else None, line=line
        )
    if objection and not accepts_reference:
        if draw.trial.variation.patterns:
            raise problem.error(("judge",), "it rejects the reference's own result")
        message = f"{objection.message} (it rejects the reference's own result too)"
        objection = objection.model_copy(update={"message": message})
    # A judge may catch the failure of one `close`, and try another.
    return [one for one in made if not one.finding], [objection] if objection else []


class _Judge:
    def __init__(
        self, problem: Problem, draw: TrialData, layout: Layout, expected: Sequence[Expected]
    ) -> None:
        assert problem.judge is not None
        self._problem, self._draw, self._layout = problem, draw, layout
        self._function, self._expected = problem.judge(), expected
        self.has_reference = all(one.reference is not None for one in expected)
        self._given: list[Sequence[Tensor]] = []  # the outputs and the truth of the current call

    def call(self, outputs: Sequence[Tensor], close: Callable[..., bool]) -> bool:
        """Calls the judge on copies, which it may change. Returns False if it returns that."""
        draw, truth = self._draw, [one.truth for one in self._expected]
        self._given = [_copied(list(own)) for own in (outputs, truth)]
        got, true = (_result(self._layout, own, draw.in_place) for own in self._given)
        offered = {**draw.sizes, **draw.construction.kwargs, **draw.state, **draw.inputs}
        ours = {"got": got, "truth": true, "close": close}
        try:
            asked = asked_for(self._function, offered | ours)
        except ArgumentError as error:
            raise self._problem.error(("judge",), str(error)) from None
        with torch.no_grad(), torch.device("cpu"):
            verdict = self._function(
                **{n: ours[n] if n in ours else _copied(offered[n]) for n in asked}
            )
        if verdict is None:
            return True
        # An error's size would count as true, so only a kernel without any error would fail.
        if (answers := torch.as_tensor(verdict)).dtype is not torch.bool:
            cause = "it must return True, False or nothing. Compare a number with its bound"
            raise self._problem.error(("judge",), cause)
        return bool(answers.all())

    def expect(
        self, ours: Tensor, true: Tensor, output: str | None, bounds: dict[str, Any], number: int
    ) -> Expected:
        """Works out the name and the tolerance for one call of `close`."""
        own, dtype = self._output(ours, true, output), ours.dtype
        if (
            dtype.is_floating_point
            and own
            and own.dtype.is_floating_point
            and not is_float8(own.dtype)
        ):
            dtype = own.dtype
        elif dtype is torch.float64:  # it was widened for the comparison
            inputs = [one.dtype for one in tensors_in(self._draw.inputs) if one.itemsize > 1]
            dtype = main_dtype([*inputs, torch.float32])
        tolerance = self._problem.tolerance_for(self._draw)
        name = (
            own.name
            if own and (output or not is_float8(own.dtype) or dtype == own.dtype)
            else f"close{number}"
        )
        if bounds:
            if is_integer(dtype):
                bounds = {"dtypes": {str(dtype): bounds}}
            try:
                first = Tolerance.model_validate({"outputs": {name: bounds}})
            except ValidationError as error:
                wrong = error.errors()[0]
                cause = f"`close` cannot take {wrong['loc'][-1]}: {wrong['msg']}"
                raise self._problem.error(("judge",), cause) from None
            tolerance = replace(tolerance, written=[first, *tolerance.written])
        expected = Expected(name, dtype, true, None, tolerance.of_output(name, dtype))
        return fitted(expected, self._draw)

    def _output(self, ours: Tensor, true: Tensor, name: str | None) -> Expected | None:
        """Returns the output that is named, or that one side is a view of, or the only one."""
        names = {one.name: one for one in self._expected}
        if name is not None and name not in names:
            raise self._problem.error(
                ("judge",), f"`close` has an {unknown('output', str(name), names)}"
            )
        viewed = (
            expected
            for side, given in zip((ours, true), self._given, strict=True)
            for expected, output in zip(self._expected, given, strict=True)
            if side.numel()
            and side.untyped_storage().data_ptr() == output.untyped_storage().data_ptr()
        )
        floating = ours.is_floating_point()
        alike = [one for one in self._expected if one.dtype.is_floating_point == floating]
        return names[name] if name else next(viewed, alike[0] if len(alike) == 1 else None)


def _tensors(ours: Any, true: Any) -> tuple[Tensor, Tensor]:
    if any(isinstance(one, tuple | dict) and tensors_in(one) for one in (ours, true)):
        raise TypeError("`close` takes one pair of tensors, as in close(got[0], truth[0])")
    ours, true = plain(torch.as_tensor(ours)), plain(torch.as_tensor(true))
    if true.dim() and ours.shape != true.shape:
        raise ValueError(f"`close` got the shapes {list(ours.shape)} and {list(true.shape)}")
    return ours, true.expand(ours.shape)


def _copied(value: Any) -> Any:
    return map_tensors(lambda tensor: tensor.detach().to("cpu", copy=True), value)


def _result(layout: Layout, outputs: Sequence[Tensor], in_place: Sequence[str]) -> Any:
    """Puts the outputs into the result's structure. With `in_place`, they are one flat tuple."""
    if in_place:
        return outputs[0] if len(outputs) == 1 else tuple(outputs)
    if layout.kind in ("tensor", "number"):
        return outputs[layout.index]
    if layout.kind == "constant":
        return _parsed(layout.text)
    items = {key: _result(item, outputs, ()) for key, item in layout.items.items()}
    if layout.kind == "dict":
        return {_parsed(key): item for key, item in items.items()}
    if layout.kind == "tuple":
        return tuple(items.values())
    return namedtuple("Result", items, rename=True)(*items.values())


def _parsed(text: str) -> Any:
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(text)
    return text
