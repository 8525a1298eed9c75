"""Loads a YAML spec, with the Python files that it names, as a `Problem`."""

import inspect
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from kernelgate.environment import Device
from kernelgate.errors import MachineError
from kernelgate.machine import require_room
from kernelgate.spec.batch import Batch
from kernelgate.spec.document import Document, Place
from kernelgate.spec.fields import torch_dtype
from kernelgate.spec.generators import Generator
from kernelgate.spec.inherited import (
    baselines,
    batch_sizes,
    differentiable,
    floors,
    input_dtype,
    largest_bytes,
    work_counts,
)
from kernelgate.spec.problem import (
    Case,
    Construction,
    Draw,
    Pristine,
    Problem,
    Randomness,
    Trial,
    seed_everything,
    state_of,
)
from kernelgate.spec.pyfile import blaming, describe, import_file, line_in
from kernelgate.spec.ranges import declared_domain, draw_sizes, in_dtype
from kernelgate.spec.schema import Spec
from kernelgate.spec.validation import unknown, validate
from kernelgate.spec.work import WorkCounts


def load_yaml_spec(path: Path, dtype: str | None) -> Problem:
    document = Document.read(path)
    spec = validate(document)
    return _Loader(document, in_dtype(spec, dtype) if dtype else spec).problem()


class _Loader:
    def __init__(self, document: Document, spec: Spec) -> None:
        self.document, self.spec = document, spec
        self.modules: dict[Path, ModuleType] = {}
        self.reference_path = self._file(self.spec.reference, ("reference",))
        module = self._module(self.reference_path, ("reference",))
        self.model = self._model(module, self.reference_path, "Model", ("reference",))
        self.pristine = Pristine(self.model)

    def problem(self) -> Problem:
        spec, randomness = self.spec, None
        if names := spec.properties.stochastic:
            at = ("properties", "stochastic")
            randomness = Randomness(*(self._function(name, (*at, key)) for key, name in names))
        return Problem(
            name=self.document.path.stem,
            path=self.document.path,
            reference=self.model,
            reference_path=self.reference_path,
            cases={name: self._case(name) for name in spec.cases},
            draw=self.draw,
            domain=partial(declared_domain, spec),
            tolerance=spec.tolerance,
            candidate=self._file(spec.candidate, ("candidate",)) if spec.candidate else None,
            device=spec.device,
            outputs=spec.outputs,
            deterministic=spec.properties.deterministic,
            randomness=randomness,
            rivals={
                name: self._rival(text, ("rivals", name)) for name, text in spec.rivals.items()
            },
        )

    def draw(self, trial: Trial, device: Device) -> Draw:
        spec, case, sizes = self.spec, self.spec.cases[trial.case], draw_sizes(self.spec, trial)
        dtype = case.dtype or spec.dtype
        kwargs = {
            name: _substitute(value, sizes) for name, value in (spec.init | case.init).items()
        }
        construction = Construction((), kwargs, torch_dtype(dtype) if dtype else None)
        init: Place = ("cases", trial.case, "init") if case.init else ("init",)
        with blaming(self.document.where(init), self.reference_path):
            pristine = self.pristine.of(construction, trial, device)
        state = {name: tensor.detach() for name, tensor in state_of(pristine).items()}
        drawn: dict[str, Tensor] = {}

        seed_everything(trial.seed_for("values"))
        for name, generator, place in self._generators(trial.case, "state"):
            if name not in state:
                raise self.document.error(place, unknown("parameter or buffer", name, state))
            like = state[name]
            state[name] = self._fill(
                generator, place, like.shape, like.dtype, device, sizes | state
            )
        if trial.variation.name:
            seed_everything(trial.inputs_seed)
        for name, tensor, place in self._generators(trial.case, "inputs"):
            require_room(largest_bytes(spec, case, tensor), device, self.document.where(place))
            shape = torch.Size(_substitute(tensor.shape, sizes))
            wanted, known = torch_dtype(input_dtype(spec, case, tensor)), sizes | state | drawn
            values = self._fill(tensor, place, shape, wanted, device, known)
            if change := trial.variation.values.get(name):
                values = change.applied_to(values).to(wanted)
            drawn[name] = values.mT.contiguous().mT if tensor.transposed else values
        self._check_differentiable(trial.case, state | drawn)
        inputs = {name: drawn.get(name) for name in spec.inputs}
        return Draw(trial, device, sizes, construction, pristine, state, inputs)

    def _case(self, name: str) -> Case:
        spec, case = self.spec, self.spec.cases[name]
        for section in ("state", "inputs"):
            for _, generator, place in self._generators(name, section):
                if generator.python:
                    self._function(generator.python, (*place, "python"))
        return Case(
            name=name,
            sizes=case.sizes,
            suites=case.suites,
            trials=case.trials or spec.trials,
            benchmark=case.benchmark,
            needs_gpu=case.needs_gpu,
            differentiable=differentiable(spec, case),
            batches=tuple(self._batch(name, str(size)) for size in batch_sizes(spec, case)),
            baselines=baselines(spec, case),
            work=work_counts(spec, case) if case.benchmark else WorkCounts(),
            min_speedup=floors(spec, case),
        )

    def _batch(self, case: str, size: str) -> Batch:
        inputs = {n: one for n, one, _ in self._generators(case, "inputs") if size in one.shape}
        axes = {name: tensor.shape.index(size) for name, tensor in inputs.items()}
        return Batch(size, axes, frozenset(name for name in inputs if inputs[name].transposed))

    def _rival(self, text: str, place: Place) -> Callable[[], type[nn.Module]]:
        """Imported only in its own worker: it may lack a package, or change PyTorch's settings."""
        file, _, name = text.rpartition(":")
        if not file.endswith(".py") or not name.isidentifier():
            raise self.document.error(place, f"must be `file.py:Class`, not {text!r:.60}")
        path = self._file(file, place)

        def load() -> type[nn.Module]:
            try:
                module = import_file(path)
            except ImportError as error:
                raise MachineError(f"it needs a package: {describe(error)}") from None
            except (Exception, SystemExit) as error:
                line = line_in(error, path) or 1
                raise MachineError(f"{path}:{line}: {describe(error)}") from None
            return self._model(module, path, name, place)

        return load

    def _model(self, module: ModuleType, path: Path, name: str, place: Place) -> type[nn.Module]:
        model = getattr(module, name, None)
        if not (isinstance(model, type) and issubclass(model, nn.Module)):
            raise self.document.error(place, f"{path} must define `{name}`, a torch.nn.Module")
        return model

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
        with blaming(self.document.where(place), self.reference_path):
            if generator.python is None:
                return generator.draw(shape, dtype, device)
            function = self._function(generator.python, place)
            offered = known | {"shape": shape, "dtype": dtype, "device": device}
            asked = inspect.signature(function).parameters
            for name, parameter in asked.items():
                if name not in offered and parameter.default is parameter.empty:
                    raise self.document.error(place, unknown("argument", name, offered))
            values = torch.as_tensor(function(**{n: offered[n] for n in asked if n in offered}))
            if values.shape != shape:
                cause = f"`{generator.python}` gave shape {list(values.shape)}, not {list(shape)}"
                raise self.document.error(place, cause)
            return values.detach().to(device=device, dtype=dtype)

    def _function(self, name: str, place: Place) -> Callable[..., Any]:
        file, _, function = name.rpartition(":")
        path = self._file(file, place) if file else self.reference_path
        found: Callable[..., Any] | None = getattr(self._module(path, place), function, None)
        if not callable(found):
            raise self.document.error(place, f"{path} has no function `{function}`")
        return found

    def _module(self, path: Path, place: Place) -> ModuleType:
        if path not in self.modules:
            with blaming(self.document.where(place), path):
                self.modules[path] = import_file(path)
        return self.modules[path]

    def _file(self, name: str, place: Place) -> Path:
        path = self.document.path.resolve().parent / name.replace("\\", "/")
        if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on some bad names)
            raise self.document.error(place, f"no such file: {path}")
        # Relative where it can be, so that records and commands hold on another machine.
        path = path.resolve()
        return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _substitute(value: Any, sizes: dict[str, int]) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_substitute(item, sizes) for item in value)
    if isinstance(value, dict):
        return value.get("literal", value)
    return sizes[value] if isinstance(value, str) else value
