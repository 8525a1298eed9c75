"""Loads a KernelBench problem file, as it is, as a `Problem`."""

import random
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from kernelgate.environment import Device
from kernelgate.errors import InputError
from kernelgate.machine import is_out_of_memory
from kernelgate.problem.definition import (
    Case,
    Construction,
    Problem,
    ReferenceCache,
    Trial,
    TrialData,
    seed_everything,
    state_of,
)
from kernelgate.problem.domain import USUAL_SCALES, Domain, FreeSize, Variation, constant_key
from kernelgate.problem.pyfile import as_input_error, import_file
from kernelgate.problem.strides import laid_out_as
from kernelgate.problem.tensors import map_tensors, tensors_in
from kernelgate.problem.tolerance import Tolerance

_JITTER = 0.2
_STATISTICS = ("running_mean", "running_var")
_SHORTEST_SORTED = 8
_CHUNK = 1 << 24
_GLANCED_AT = 16


class _Jitter(ModuleType):
    """`popcorn_pri`, which some problem files use and no one publishes."""

    source: random.Random | None = None

    def jitter_int(self, n: int) -> int:
        reach = int(abs(n) * _JITTER)
        return n + self.source.randint(-reach, reach) if self.source else n


_jitter = _Jitter("popcorn_pri")


def require_names(module: ModuleType, path: Path) -> None:
    for name in ("Model", "get_init_inputs", "get_inputs"):
        if not callable(getattr(module, name, None)):
            raise InputError.at(path, None, f"a problem file must define `{name}`")


def load_problem_file(path: Path, dtype: torch.dtype | None) -> Problem:
    sys.modules[_jitter.__name__] = _jitter
    seed_everything(0)
    with as_input_error(f"{path}:", path):
        module = import_file(path, {_jitter.__name__: _jitter})
    require_names(module, path)
    reference_model = ReferenceCache(module.Model)

    def draw(trial: Trial, device: Device) -> TrialData:
        with as_input_error(f"{path}:", path):
            seed_everything(trial.run_seed % 2**32)
            construction = Construction(tuple(module.get_init_inputs()), dtype=dtype)
            made = reference_model.of(construction, trial, device)
            values = _inputs(module, trial, device)
        inputs = {
            f"input{index}": _varied(f"input{index}", value, trial.variation, dtype)
            for index, value in enumerate(values)
        }
        state, redrawn = _with_new_constants(state_of(made), trial)
        return TrialData(trial, device, _sizes(inputs), construction, made, state, inputs, redrawn)

    model = module.Model
    return Problem(
        name=path.stem,
        path=path,
        load_reference=lambda: model,
        reference_path=path,
        cases={"default": Case("default")},
        draw=draw,
        domain=_guess_domain,
        tolerance=Tolerance(allow_reference_error=True),
        candidate_globals={
            k: v for k, v in vars(module).items() if k[:2] != "__" and k != "ModelNew"
        },
        is_problem_file=True,
    )


def _inputs(module: ModuleType, trial: Trial, device: Device) -> list[Any]:
    jittered = trial.index and not trial.variation.name

    def get(seed: int) -> list[Any]:
        seed_everything(seed)
        _jitter.source = random.Random(trial.seed_for("sizes")) if jittered else None
        try:
            return list(module.get_inputs())
        finally:
            _jitter.source = None

    values: list[Any] = inputs_on(device, partial(get, trial.inputs_seed))
    return values


def inputs_on(device: Device, get: Callable[[], Any]) -> Any:
    """Drawn on the device where `get` allows it, since a CPU takes seconds for each gigabyte."""
    try:
        with torch.device(device):
            values = get()
    except (RuntimeError, TypeError) as error:
        if is_out_of_memory(error):  # a CPU would draw other values than the next process gets
            raise
        values = get()
    return map_tensors(lambda tensor: laid_out_as(tensor, tensor.to(device)), values)


def _varied(name: str, value: Any, variation: Variation, dtype: torch.dtype | None) -> Any:
    def vary(tensor: Tensor) -> Tensor:
        change, values = variation.values.get(name), tensor
        if change and _is_free(tensor) and not (change.factor < 0 and _is_sorted(tensor)):
            values = change.applied_to(tensor)
        return laid_out_as(tensor, values.to(dtype) if dtype and _is_float(tensor) else values)

    if isinstance(value, Tensor) and variation.sizes and value.layout == torch.strided:
        cuts = (slice(variation.sizes.get(f"{name}.{axis}")) for axis in range(value.dim()))
        value = laid_out_as(value, value[tuple(cuts)].clone())
    return map_tensors(vary, value)


def _is_float(tensor: Tensor) -> bool:
    """Of 16 bits or more: an 8-bit input is quantised data, and has few operators."""
    return tensor.is_floating_point() and tensor.element_size() > 1


def _is_sorted(tensor: Tensor) -> bool:
    if tensor.shape[-1:] < (_SHORTEST_SORTED,):
        return False
    return bool((tensor[..., 1:] >= tensor[..., :-1]).all())


def _is_free(tensor: Tensor) -> bool:
    """Counts, labels and masks stay as they are, and so do rows of probabilities."""
    if not _is_float(tensor) or tensor.layout != torch.strided or not tensor.numel():
        return False
    if _starts_free(tensor):
        return True
    sums = tensor.sum(-1, dtype=torch.float32)
    normalised = tensor.dim() and bool(((sums - 1).abs() < 1e-2).all() and tensor.min() >= 0)
    return not normalised and any(part.frac().any() for part in tensor.flatten().split(_CHUNK))


def _starts_free(tensor: Tensor) -> bool:
    """The first values nearly always settle it, which spares each timed call two passes."""
    if not tensor.dim():
        return False
    first: list[float] = tensor[(0,) * (tensor.dim() - 1)][:_GLANCED_AT].tolist()
    return any(value % 1 for value in first) and (min(first) < 0 or sum(first) > 1.1)


def _sizes(inputs: Mapping[str, Any]) -> dict[str, int]:
    return {
        f"{name}.{axis}": extent
        for name, value in inputs.items()
        for axis, extent in enumerate(value.shape if isinstance(value, Tensor) else ())
    }


def _constants(state: Mapping[str, Tensor], statistics: bool) -> dict[str, tuple[float, int]]:
    """Other buffers are left out: a kernel may rightly have a mask or a factor built in."""
    keys = {
        name: constant_key(tensor)
        for name, tensor in state.items()
        if isinstance(tensor, nn.Parameter) or (statistics and name.endswith(_STATISTICS))
    }
    return {name: key for name, key in keys.items() if key}


def _with_new_constants(
    made: dict[str, Tensor], trial: Trial
) -> tuple[dict[str, Tensor], dict[tuple[float, int], Tensor]]:
    """Each moves by a quarter to three quarters of itself, or of 1, and so keeps its sign."""
    state, redrawn, how = dict(made), {}, trial.variation.new_constants
    for name, key in _constants(made, statistics=how == "apart").items() if how else ():
        seed = trial.seed_for(f"constant {name if how == 'apart' else key}")
        step = torch.rand(key[1], generator=torch.Generator().manual_seed(seed)) - 0.5
        values = key[0] + (step + step.sign() / 4) * (abs(key[0]) or 1)
        state[name] = redrawn[key] = values.to(made[name]).view(made[name].shape)
    return state, redrawn


def _guess_domain(draw: TrialData) -> Domain:
    """Axes of equal extent are taken to be one size, which is fixed if a weight has it too."""
    fixed = {0, 1, *(extent for tensor in draw.state.values() for extent in tensor.shape)}
    extents = dict.fromkeys(extent for extent in draw.sizes.values() if extent not in fixed)
    groups = {e: tuple(name for name in draw.sizes if draw.sizes[name] == e) for e in extents}
    free = [n for n, value in draw.inputs.items() if any(map(_is_free, tensors_in(value)))]
    return Domain(
        declared=False,
        sizes=tuple(FreeSize(names, 1, extent) for extent, names in groups.items()),
        scales=dict.fromkeys(free, USUAL_SCALES),
        views=tuple(draw.inputs),
        any_stream=False,
        constants=bool(_constants(draw.state, statistics=True)),
    )
