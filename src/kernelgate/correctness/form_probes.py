"""Lists the probes of inputs in another form: other dtypes, other axes, and unusual strides."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kernelgate.correctness.kind_base import SOME_STEPS, KindBase
from kernelgate.correctness.probes import FEW_STEPS, Probe, listed, tried_alone
from kernelgate.problem.domain import Form, Variation
from kernelgate.problem.model_runner import ModelRunner
from kernelgate.problem.strides import WIDE_ROWS, has_strides, memory_order
from kernelgate.problem.tensors import is_wide_float
from kernelgate.problem.tracebacks import is_users
from kernelgate.worker.protocol import Conditions

_MOST_ALONE = 6
_OTHER_FLOAT = {
    torch.float64: torch.float32,
    torch.float32: torch.float16,
    torch.bfloat16: torch.float16,
    torch.float16: torch.bfloat16,
}
_OTHER_INDEX = {torch.int32: torch.int64, torch.int64: torch.int32}


def form_probes(base: KindBase) -> list[Probe]:
    probes = _dtypes(base) if base.has_own_spec and base.is_on("other_dtypes") else ()
    return [*probes, *(_axes(base) if base.has_own_spec and base.is_on("other_axes") else ())]


def layout_probes(base: KindBase) -> list[Probe]:
    return [*_sliced(base), *_wide_strides(base)] if base.has_own_spec else []


def _together(
    name: str, names: Sequence[str], make: Callable[[str, Sequence[str]], Probe]
) -> Probe:
    """Varies the inputs together. If the reference or the kernel refuses that, each alone."""
    some = tried_alone(names, _MOST_ALONE)
    return replace(make(name, names), milder=tuple(make(f"{name}_{one}", [one]) for one in some))


def _dtypes(base: KindBase) -> Iterator[Probe]:
    floats = {name: one.dtype for name, one in base.tensors.items() if is_wide_float(one)}
    indices = {n: _OTHER_INDEX[t.dtype] for n, t in base.tensors.items() if t.dtype in _OTHER_INDEX}

    def cast(dtypes: Mapping[str, torch.dtype]) -> Callable[[str, Sequence[str]], Probe]:
        def make(label: str, names: Sequence[str]) -> Probe:
            what = listed(
                f"{name} was {str(dtypes[name]).removeprefix('torch.')}" for name in names
            )
            forms = {name: Form(dtypes[name]) for name in names}
            variation = Variation(sizes=base.sizes_up_to(SOME_STEPS), forms=forms)
            return base.unusual(label, "other_dtypes", what, variation)

        return make

    if floats:
        (_, main), *others = floats.items()
        same = {name: _OTHER_FLOAT[main] for name in floats if floats[name] == main}
        yield cast(same)("other_dtype", list(same))
        narrow = main if main.itemsize == 2 else torch.bfloat16
        if mixed := {n: torch.float32 if own.itemsize == 2 else narrow for n, own in others}:
            yield _together("mixed_dtypes", list(mixed), cast(mixed))
    if indices:
        yield _together("index_dtype", list(indices), cast(indices))


def _axes(base: KindBase) -> Iterator[Probe]:
    """With equal sizes, the axes that are left fit whichever the reference takes them for."""
    sizes = base.all_at(FEW_STEPS)

    def without(name: str, end: str, axis: int) -> Probe:
        variation = Variation(sizes=sizes, forms={name: Form(dropped_axis=axis)})
        what = f"{name} lacked its {end} axis"
        return base.unusual(f"no_{end}_axis_{name}", "other_axes", what, variation)

    matrices = {n: one for n, one in base.tensors.items() if has_strides(one) and one.dim() > 1}
    for name in _asked_for_rank(base, matrices):
        yield replace(without(name, "first", 0), milder=(without(name, "last", -1),))


def _asked_for_rank(base: KindBase, inputs: Mapping[str, Tensor]) -> list[str]:
    """Calls the reference, and returns the inputs of which it reads the number of axes."""
    runner, asked = ModelRunner(base.problem.reference), set[int]()

    class Watch(TorchFunctionMode):
        def __torch_function__(
            self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
        ) -> Any:
            asks = func is Tensor.dim or getattr(func, "__self__", None) is Tensor.ndim
            # PyTorch's own code asks too.
            if asks and is_users(sys._getframe(1).f_code.co_filename):
                asked.add(id(args[0]))
            return func(*args, **(kwargs or {}))

    with suppress(Exception):  # the plain trials report a reference that fails
        runner.prepare(base.draw)
        with Watch():
            runner.call(base.draw.trial.seed_for("call"))
    return [name for name, one in inputs.items() if id(one) in asked][:_MOST_ALONE]


def _sliced(base: KindBase) -> Iterator[Probe]:
    """Catches a kernel that checks only the last stride, or uses one input's strides for all."""

    def make(label: str, names: Sequence[str]) -> Probe:
        trial = base.trial(label, Variation(sizes=base.sizes_up_to(SOME_STEPS)))
        conditions = Conditions(view="sliced", viewed=tuple(names), limited=True)
        what = f"{listed(names)} had gaps, as a slice of a larger tensor has"
        probe = Probe(trial, conditions, "strided_input", what, promised=False)
        return replace(probe, may_refuse=True, few_cases=True)

    names = [name for name, one in base.tensors.items() if has_strides(one) and one.dim()]
    if names and base.domain.may_refuse_views and not base.domain.promised_views:
        yield _together("sliced", names, make)


def _wide_strides(base: KindBase) -> Iterator[Probe]:
    def make(label: str, names: Sequence[str]) -> Probe:
        what = f"{listed(names)} had so wide a first stride that offsets pass 2^31"
        probe = base.unusual(label, "wide_strides", what, Variation(sizes=base.all_at(FEW_STEPS)))
        # Poison would touch all the memory of a tensor that is allocated with these strides.
        conditions = replace(probe.conditions, guarded=False, view="wide", viewed=tuple(names))
        return replace(probe, conditions=conditions, unless_warned="strided_input")

    def takes_gaps(name: str, tensor: Tensor) -> bool:
        views = {"strided", "padded_outer", *["padded_rows"] * (tensor.dim() == 2)}
        is_open = not base.domain.promised_views or base.domain.kinds.get("wide_strides")
        return bool(is_open or views.intersection(base.domain.views.get(name, ())))

    free = {base.draw.sizes[size.names[0]] for size in base.domain.sizes}
    matrices = {name: one for name, one in base.tensors.items() if one.dim() > 1}
    matrices = {n: one for n, one in matrices.items() if len(one) in {*WIDE_ROWS, *free}}
    names = [name for name, one in matrices.items() if has_strides(one) and takes_gaps(name, one)]
    names = [name for name in names if memory_order(matrices[name])[0] == 0]
    if names and base.is_on("wide_strides"):
        yield _together("wide_strides", names, make)
