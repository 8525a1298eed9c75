"""Loads a YAML spec, with the Python files that it names, as a `Problem`."""

from dataclasses import replace
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from kernelgate.build.command import Command
from kernelgate.environment import Device
from kernelgate.errors import InputError, unknown
from kernelgate.machine import require_room
from kernelgate.problem.arguments import ArgumentError, asked_for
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
from kernelgate.problem.expression import extent
from kernelgate.problem.fields import torch_dtype
from kernelgate.problem.pyfile import as_input_error
from kernelgate.problem.strides import has_strides, laid_out_as, overlaps, transposed
from kernelgate.problem.symbol import Candidate, Function, InMemory, see_new_packages
from kernelgate.problem.tensors import converted
from kernelgate.problem.work import WorkCounts
from kernelgate.spec.advice import advice
from kernelgate.spec.document import Document, Place
from kernelgate.spec.generators import Generator, Input
from kernelgate.spec.inherited import (
    arguments_vary,
    baselines,
    batch_sizes,
    differentiable,
    floors,
    input_bytes,
    input_dtype,
    place_in,
    scalars,
    sizes_of,
    tensors,
    work_counts,
)
from kernelgate.spec.matrix import point_of
from kernelgate.spec.ranges import declared_domain, draw_sizes, in_dtype, steps
from kernelgate.spec.schema import CaseSection, Spec
from kernelgate.spec.sequences import Axes, sequences_of
from kernelgate.spec.sources import Sources
from kernelgate.spec.unused import refused_for_draw, unused_settings
from kernelgate.spec.validation import validate
from kernelgate.spec.values import with_sizes


def load_yaml_spec(path: Path, dtype: str | None, cross_checked: bool = False) -> Problem:
    document = Document.read(path)
    spec = validate(document, cross_checked)
    return _Loader(document, in_dtype(spec, dtype) if dtype else spec).problem()


def load_declared(
    document: Document, spec: Spec, reference: InMemory, dtype: str | None
) -> Problem:
    """Loads keywords that declare their inputs as a file does. The caller adds their functions."""
    properties = spec.properties.model_copy(update={"stochastic": None})
    plain = {"candidate": None, "setup": None, "judge": None, "properties": properties}
    spec = (in_dtype(spec, dtype) if dtype else spec).model_copy(update=plain)
    problem = _Loader(document, spec, reference).problem()
    return replace(problem, name=str(reference), path=Path(str(reference)), deferred=False)


def command_of(document: Document, spec: Spec) -> Command | None:
    path, line = document.path, document.line(("build",))
    return Command(spec.build, path.resolve().parent, path, line) if spec.build else None


def case_of(spec: Spec, name: str, batches: tuple[Batch, ...], axes: Axes | None = None) -> Case:
    case = spec.cases[name]
    return Case(
        name=name,
        sizes=sizes_of(case.sizes),
        suites=case.suites,
        trials=1 if case.raises else case.trials or spec.trials,
        benchmark=case.benchmark,
        needs_gpu=case.needs_gpu,
        differentiable=() if case.raises else differentiable(spec, case),
        batches=batches,
        sequences=sequences_of(spec, case, axes),
        baselines=baselines(spec, case),
        work=work_counts(spec, case) if case.benchmark else WorkCounts(),
        min_speedup=floors(spec, case),
        tolerance=case.tolerance,
        requires=case.requires,
        raises=case.raises,
        matrix=point_of(case),
    )


class _Loader:
    def __init__(self, document: Document, spec: Spec, reference: InMemory | None = None) -> None:
        self.document, self.spec = document, spec
        self.sources = Sources(document, reference or spec.reference)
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
            candidate=self._candidate(),
            build=command_of(document, spec),
            deferred=deferred,
            device=spec.device,
            outputs=spec.outputs,
            optional_outputs=arguments_vary(spec),
            in_place=spec.in_place,
            deterministic=spec.properties.deterministic,
            same_strides=spec.properties.same_strides,
            setup=sources.symbol(spec.setup, ("setup",)) if spec.setup else None,
            judge=partial(sources.function, spec.judge, ("judge",)) if spec.judge else None,
            requires=spec.requires,
            advice=partial(advice, spec),
            randomness=randomness,
            rivals={
                name: sources.rival(text, ("rivals", name)) for name, text in spec.rivals.items()
            },
            lines={key: document.line((key,)) for key, value in spec if value},
            error_at_key=document.error,
            unused_settings=partial(unused_settings, document, spec, sources),
        )

    def _candidate(self) -> Candidate | None:
        text = self.spec.candidate
        if text and text == self.spec.setup:
            return self.sources.symbol(text, ("setup",))
        return self.sources.named(text, ("candidate",)) if text else None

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
        if self.spec.judge:
            self.sources.function(self.spec.judge, ("judge",))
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
        spec, case = self.spec, self.spec.cases[trial.case]
        sizes = draw_sizes(self.document, spec, trial)
        dtype = case.dtype or spec.dtype
        kwargs = {name: with_sizes(value, sizes) for name, value in (spec.init | case.init).items()}
        construction = Construction((), kwargs, torch_dtype(dtype) if dtype else None)
        reference_model, state = self._draw_model(construction, trial, sizes, device)
        if trial.variation.name:
            seed_everything(trial.inputs_seed)
        given = {name: with_sizes(value, sizes) for name, value in scalars(spec, case).items()}
        for name in given.keys() & trial.variation.values.keys():
            given[name] = trial.variation.values[name].applied_to_argument(given[name])
        drawn: dict[str, Tensor] = {}
        for name in tensors(spec, case):
            drawn[name] = self._draw_input(name, trial, sizes, given | state | drawn, device)
        if not case.raises:
            self._check_differentiable(trial.case, state | drawn)
            for place, cause in refused_for_draw(spec, trial.case, state, drawn):
                raise self.document.error(place, cause)
        inputs = {name: drawn[name] if name in drawn else given[name] for name in spec.inputs}
        inputs = trial.variation.with_forms(inputs) | dict.fromkeys(trial.variation.omitted)
        return TrialData(
            *(trial, device, sizes, construction, reference_model, state, inputs),
            in_place=tuple(name for name in spec.in_place if name in drawn),
            may_overwrite=tuple(name for name in spec.may_overwrite if name in drawn),
            passing="either",
        )

    def _draw_model(
        self, construction: Construction, trial: Trial, sizes: dict[str, int], device: Device
    ) -> tuple[nn.Module, dict[str, Tensor]]:
        spec, case = self.spec, self.spec.cases[trial.case]
        init: Place = ("cases", trial.case, "init") if case.init else ("init",)
        _, kept = self._imported
        try:
            with as_input_error(self.document.where(init), self.reference_path):
                model = kept.of(construction, trial, device)
        except InputError:
            if not case.raises:
                raise
            seed_everything(trial.seed_for("values"))
            return nn.Module(), {}  # the constructor's arguments are what must be refused
        state = {name: tensor.detach() for name, tensor in state_of(model).items()}
        for name in case.state.keys() - spec.state.keys() - state.keys():
            cause = unknown("parameter or buffer", name, state)
            raise self.document.error(("cases", trial.case, "state", name), cause)
        seed_everything(trial.seed_for("values"))
        copy = bool(spec.in_place or spec.may_overwrite)
        for name, generator, place in self._generators(trial.case, "state"):
            if name not in state:
                raise self.document.error(place, unknown("parameter or buffer", name, state))
            like = state[name]
            values = self._fill(generator, place, like.shape, like.dtype, device, sizes, state)
            state[name] = self._convert(values, place, like.dtype, device, copy)
        return model, state

    def _draw_input(
        self, name: str, trial: Trial, sizes: dict[str, int], known: dict[str, Any], device: Device
    ) -> Tensor:
        spec, case = self.spec, self.spec.cases[trial.case]
        tensor, place = tensors(spec, case)[name], place_in(case, trial.case, "inputs", name)
        require_room(input_bytes(spec, case, tensor, sizes), device, self.document.where(place))
        shape = torch.Size(extent(one, sizes) for one in tensor.shape)
        wanted = torch_dtype(input_dtype(spec, case, tensor))
        given = self._fill(tensor, place, shape, wanted, device, sizes, known)
        if _keeps_own_dtype(spec, case, tensor, given.dtype):
            wanted = given.dtype
        # A generator may return a view of another input, or a tensor that it keeps. A call that
        # writes into its inputs must not change those.
        written = (*spec.in_place, *spec.may_overwrite)
        values = self._convert(given, place, wanted, device, copy=bool(written and tensor.python))
        if change := trial.variation.values.get(name):
            values = change.applied_to(values).to(wanted)
        axes = range(given.dim()) if name in written and has_strides(given) else ()
        shared = any(overlaps(given, axis) for axis in axes)
        values = values.contiguous() if shared else laid_out_as(given, values)
        return transposed(values) if tensor.transposed else values

    def _case(self, name: str) -> Case:
        case = self.spec.cases[name]
        sizes = () if case.raises else batch_sizes(self.spec, case)
        return case_of(self.spec, name, tuple(self._batch(name, str(size)) for size in sizes))

    def _batch(self, case: str, size: str) -> Batch:
        inputs = {n: one for n, one, _ in self._generators(case, "inputs") if size in one.shape}
        axes = {name: tensor.shape.index(size) for name, tensor in inputs.items()}
        own, swapped = self.spec.cases[case], frozenset(n for n in inputs if inputs[n].transposed)
        return Batch(size, axes, swapped, steps(self.spec, own, sizes_of(own.sizes)).get(size, 1))

    def _check_differentiable(self, case: str, tensors: dict[str, Tensor]) -> None:
        section = self.spec.cases[case]
        owner: Place = ("properties",) if section.differentiable is None else ("cases", case)
        names, place = differentiable(self.spec, section), (*owner, "differentiable")
        floating = [name for name, tensor in tensors.items() if tensor.is_floating_point()]
        for name in names:
            if name not in floating:
                raise self.document.error(place, unknown("floating-point tensor", name, floating))

    def _generators(self, case: str, section: str) -> list[tuple[str, Any, Place]]:
        own = self.spec.cases[case]
        return [
            (name, generator, place_in(own, case, section, name))
            for name, generator in (getattr(self.spec, section) | getattr(own, section)).items()
            if isinstance(generator, Generator)
        ]

    def _fill(
        self,
        generator: Generator,
        place: Place,
        shape: torch.Size,
        dtype: torch.dtype,
        device: Device,
        sizes: dict[str, int],
        known: dict[str, Any],
    ) -> Tensor:
        with as_input_error(self.document.where(place), self.reference_path):
            if generator.python is None:
                return generator.draw(shape, dtype, device, sizes)
            function = self.sources.function(generator.python, place)
            offered = sizes | known | {"shape": shape, "dtype": dtype, "device": device}
            try:
                given = function(**{name: offered[name] for name in asked_for(function, offered)})
            except ArgumentError as error:
                raise self.document.error(place, str(error)) from None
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
            return converted(values.to(device=device, copy=copy), dtype)


def _keeps_own_dtype(spec: Spec, case: CaseSection, tensor: Input, own: torch.dtype) -> bool:
    """Returns whether a generated tensor keeps its dtype instead of taking the spec's.

    The spec's `dtype` is a working precision, so it does not apply to indices, masks or float8.
    """
    if tensor.dtype:
        return False
    return not (case.dtype or spec.dtype) or not own.is_floating_point or own.itemsize == 1
