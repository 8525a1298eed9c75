"""Loads a YAML spec, with the Python files that it names, as a `Problem`."""

import inspect
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from kernelgate.build.command import Command
from kernelgate.environment import Device
from kernelgate.errors import unknown
from kernelgate.machine import require_room
from kernelgate.problem.batch import Batch
from kernelgate.problem.definition import (
    Case,
    Construction,
    Problem,
    RandomCheck,
    Randomness,
    ReferenceCache,
    Trial,
    TrialData,
    seed_everything,
    state_of,
)
from kernelgate.problem.fields import torch_dtype
from kernelgate.problem.pyfile import as_input_error
from kernelgate.problem.strides import has_strides, laid_out_as, overlaps, transposed
from kernelgate.problem.symbol import Function, see_new_packages
from kernelgate.problem.work import WorkCounts
from kernelgate.spec.document import Document, Place
from kernelgate.spec.generators import Generator, Input
from kernelgate.spec.inherited import (
    baselines,
    batch_sizes,
    differentiable,
    floors,
    input_dtype,
    largest_bytes,
    with_sizes,
    work_counts,
)
from kernelgate.spec.ranges import declared_domain, draw_sizes, in_dtype
from kernelgate.spec.schema import CaseSection, Spec
from kernelgate.spec.sources import Sources
from kernelgate.spec.unused import refused_for_draw, unused_settings
from kernelgate.spec.validation import validate


def load_yaml_spec(path: Path, dtype: str | None) -> Problem:
    document = Document.read(path)
    spec = validate(document)
    return _Loader(document, in_dtype(spec, dtype) if dtype else spec).problem()


def command_of(document: Document, spec: Spec) -> Command | None:
    path, line = document.path, document.line(("build",))
    return Command(spec.build, path.resolve().parent, path, line) if spec.build else None


def case_of(spec: Spec, name: str, batches: tuple[Batch, ...]) -> Case:
    case = spec.cases[name]
    return Case(
        name=name,
        sizes=case.sizes,
        suites=case.suites,
        trials=case.trials or spec.trials,
        benchmark=case.benchmark,
        needs_gpu=case.needs_gpu,
        differentiable=differentiable(spec, case),
        batches=batches,
        baselines=baselines(spec, case),
        work=work_counts(spec, case) if case.benchmark else WorkCounts(),
        min_speedup=floors(spec, case),
    )


class _Loader:
    def __init__(self, document: Document, spec: Spec) -> None:
        self.document, self.spec = document, spec
        self.sources = Sources(document, spec.reference)
        self.reference_path = self.sources.reference_file or document.path

    def problem(self) -> Problem:
        spec, sources, document = self.spec, self.sources, self.document
        # The reference is imported later if it may first need a build or a GPU.
        randomness, deferred = None, bool(spec.build or not sources.reference_file)
        if not deferred:
            self.reference()
        if names := spec.properties.stochastic:
            randomness = Randomness(*(self._random_check(key, name) for key, name in names))
        return Problem(
            name=document.path.stem,
            path=document.path,
            load_reference=self.reference,
            reference_path=self.reference_path,
            cases={name: self._case(name) for name in spec.cases},
            draw=self.draw,
            domain=partial(declared_domain, spec),
            tolerance=spec.tolerance,
            candidate=sources.named(spec.candidate, ("candidate",)) if spec.candidate else None,
            build=command_of(document, spec),
            deferred=deferred,
            device=spec.device,
            outputs=spec.outputs,
            in_place=spec.in_place,
            deterministic=spec.properties.deterministic,
            randomness=randomness,
            rivals={
                name: sources.rival(text, ("rivals", name)) for name, text in spec.rivals.items()
            },
            lines={key: document.line((key,)) for key, value in spec if value},
            error_at_key=document.error,
            unused_settings=partial(unused_settings, document, spec),
        )

    def reference(self) -> type[nn.Module]:
        return self._imported[0]

    @cached_property
    def _imported(self) -> tuple[type[nn.Module], ReferenceCache]:
        """Imports all the spec's code but the candidate and the rivals."""
        if self.spec.build:
            see_new_packages()
        model = self.sources.reference()
        for key, name in self.spec.properties.stochastic or ():
            self.sources.function(name, ("properties", "stochastic", key))
        for case, section in product(self.spec.cases, ("state", "inputs")):
            for _, generator, place in self._generators(case, section):
                if section == "state" and issubclass(model, Function):
                    cause = "the reference is a function, which has no state; move it to `inputs`"
                    raise self.document.error(place, cause)
                if generator.python:
                    self.sources.function(generator.python, (*place, "python"))
        return model, ReferenceCache(model)

    def _random_check(self, key: str, name: str) -> RandomCheck:
        place = ("properties", "stochastic", key)
        return lambda *given: self.sources.function(name, place)(*given)

    def draw(self, trial: Trial, device: Device) -> TrialData:
        spec, case, sizes = self.spec, self.spec.cases[trial.case], draw_sizes(self.spec, trial)
        dtype = case.dtype or spec.dtype
        kwargs = {name: with_sizes(value, sizes) for name, value in (spec.init | case.init).items()}
        construction = Construction((), kwargs, torch_dtype(dtype) if dtype else None)
        init: Place = ("cases", trial.case, "init") if case.init else ("init",)
        _, kept = self._imported
        with as_input_error(self.document.where(init), self.reference_path):
            reference_model = kept.of(construction, trial, device)
        state = {name: tensor.detach() for name, tensor in state_of(reference_model).items()}
        drawn: dict[str, Tensor] = {}

        for name in case.state.keys() - spec.state.keys() - state.keys():
            cause = unknown("parameter or buffer", name, state)
            raise self.document.error(("cases", trial.case, "state", name), cause)
        seed_everything(trial.seed_for("values"))
        for name, generator, place in self._generators(trial.case, "state"):
            if name not in state:
                raise self.document.error(place, unknown("parameter or buffer", name, state))
            like = state[name]
            values = self._fill(generator, place, like.shape, like.dtype, device, sizes | state)
            state[name] = self._convert(values, place, like.dtype, device, bool(spec.in_place))
        if trial.variation.name:
            seed_everything(trial.inputs_seed)
        for name, tensor, place in self._generators(trial.case, "inputs"):
            require_room(largest_bytes(spec, case, tensor), device, self.document.where(place))
            shape = torch.Size(with_sizes(tensor.shape, sizes))
            wanted, known = torch_dtype(input_dtype(spec, case, tensor)), sizes | state | drawn
            given = self._fill(tensor, place, shape, wanted, device, known)
            if _keeps_own_dtype(spec, case, tensor, given.dtype):
                wanted = given.dtype
            # A generator may return a view of another input, or a tensor that it keeps. An in-place
            # call must not change those.
            copy = bool(spec.in_place and tensor.python)
            values = self._convert(given, place, wanted, device, copy)
            if change := trial.variation.values.get(name):
                values = change.applied_to(values).to(wanted)
            written = range(given.dim()) if name in spec.in_place and has_strides(given) else ()
            shared = any(overlaps(given, axis) for axis in written)
            values = values.contiguous() if shared else laid_out_as(given, values)
            drawn[name] = transposed(values) if tensor.transposed else values
        self._check_differentiable(trial.case, state | drawn)
        for place, cause in refused_for_draw(spec, trial.case, state, drawn):
            raise self.document.error(place, cause)
        inputs = {name: drawn.get(name) for name in spec.inputs}
        changed = tuple(name for name in spec.in_place if name in drawn)
        return TrialData(
            trial, device, sizes, construction, reference_model, state, inputs, in_place=changed
        )

    def _case(self, name: str) -> Case:
        sizes = batch_sizes(self.spec, self.spec.cases[name])
        return case_of(self.spec, name, tuple(self._batch(name, str(size)) for size in sizes))

    def _batch(self, case: str, size: str) -> Batch:
        inputs = {n: one for n, one, _ in self._generators(case, "inputs") if size in one.shape}
        axes = {name: tensor.shape.index(size) for name, tensor in inputs.items()}
        return Batch(size, axes, frozenset(name for name in inputs if inputs[name].transposed))

    def _check_differentiable(self, case: str, tensors: dict[str, Tensor]) -> None:
        section = self.spec.cases[case]
        owner: Place = ("properties",) if section.differentiable is None else ("cases", case)
        names, place = differentiable(self.spec, section), (*owner, "differentiable")
        floating = [name for name, tensor in tensors.items() if tensor.is_floating_point()]
        for name in names:
            if name not in floating:
                raise self.document.error(place, unknown("floating-point tensor", name, floating))

    def _generators(self, case: str, section: str) -> list[tuple[str, Any, Place]]:
        own = getattr(self.spec.cases[case], section)
        return [
            (name, generator, ("cases", case, section, name) if name in own else (section, name))
            for name, generator in (getattr(self.spec, section) | own).items()
            if generator is not None
        ]

    def _fill(
        self,
        generator: Generator,
        place: Place,
        shape: torch.Size,
        dtype: torch.dtype,
        device: Device,
        known: dict[str, Any],
    ) -> Tensor:
        with as_input_error(self.document.where(place), self.reference_path):
            if generator.python is None:
                return generator.draw(shape, dtype, device)
            function = self.sources.function(generator.python, place)
            offered = known | {"shape": shape, "dtype": dtype, "device": device}
            asked = inspect.signature(function).parameters
            for name, parameter in asked.items():
                if name not in offered and parameter.default is parameter.empty:
                    raise self.document.error(place, unknown("argument", name, offered))
            given = function(**{n: offered[n] for n in asked if n in offered})
            values = torch.as_tensor(given)
            if values.dtype == torch.float64 and not isinstance(given, Tensor):
                values = values.to(dtype)  # NumPy and Python use float64 without being asked
            if values.shape != shape:
                cause = f"`{generator.python}` gave shape {list(values.shape)}, not {list(shape)}"
                raise self.document.error(place, cause)
            return values.detach()

    def _convert(
        self, values: Tensor, place: Place, dtype: torch.dtype, device: Device, copy: bool
    ) -> Tensor:
        with as_input_error(self.document.where(place), self.reference_path):
            return values.to(device=device, dtype=dtype, copy=copy)


def _keeps_own_dtype(spec: Spec, case: CaseSection, tensor: Input, own: torch.dtype) -> bool:
    """Returns whether a generated tensor keeps its dtype instead of taking the spec's.

    The spec's `dtype` is a working precision, so it does not apply to indices, masks or float8.
    """
    if tensor.dtype:
        return False
    return not (case.dtype or spec.dtype) or not own.is_floating_point or own.itemsize == 1
