"""Defines a problem: a reference, its cases, and a seeded way to draw each trial's data."""

import hashlib
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, get_args

import numpy
import torch
from torch import Tensor, nn

from kernelgate._torch_compat import COMPILED_PREFIX, seed_cuda
from kernelgate.build.command import Command
from kernelgate.environment import Device
from kernelgate.errors import InputError
from kernelgate.problem.arguments import ArgumentError, Passing
from kernelgate.problem.batch import Batch
from kernelgate.problem.domain import Change, Domain, Variation
from kernelgate.problem.fields import BUILT_IN_BASELINES, Suite
from kernelgate.problem.sequence import Chunking, Padding
from kernelgate.problem.symbol import Candidate, Function, Symbol
from kernelgate.problem.tensors import count_bytes
from kernelgate.problem.tolerance import Tolerance, TrialTolerance
from kernelgate.problem.weights import CPU_VALUES, build_on
from kernelgate.problem.work import WorkCounts
from kernelgate.record import Direction, Finding, MatrixPoint, OutputCheck

RandomCheck = Callable[[nn.Module, tuple[Any, ...], tuple[Tensor, ...]], Any]


def derive_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4])


def seed_everything(seed: int) -> None:
    random.seed(seed)
    numpy.random.seed(seed)
    # Not torch.manual_seed, which formats the stack for each kind of device that is not in use.
    torch.default_generator.manual_seed(seed)
    if torch.version.cuda:
        seed_cuda(seed)


@dataclass(frozen=True)
class Trial:
    """Identifies one set of random data, which any process can draw again.

    Trial 0 has the case's exact sizes.
    """

    case: str
    index: int
    run_seed: int
    variation: Variation = field(default_factory=Variation)

    @cached_property
    def seed(self) -> int:
        return derive_seed(self.run_seed, self.case, self.index)

    def seed_for(self, purpose: str) -> int:
        return derive_seed(self.seed, purpose)

    @property
    def inputs_seed(self) -> int:
        return self.seed_for(f"values{self.variation.name}")


def timed_trial(first: Trial, scaled: Sequence[str], number: int) -> Trial:
    """Returns the trial for the timed call `number`, which has new input values.

    In half of the calls, the inputs in `scaled` also get a new factor. Without one, a result such
    as the mean of a billion random values would hardly change. With one, a sparse one may vanish.
    """
    change = Change(min(random.Random(first.seed_for(f"scale {number}")).uniform(0.5, 1.5), 1))
    return replace(
        first, variation=Variation(f"timed {number}", values=dict.fromkeys(scaled, change))
    )


@dataclass(frozen=True)
class Construction:
    """The arguments and the dtype with which a model is built."""

    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    dtype: torch.dtype | None = None
    draws_on_device: bool = False  # see `problem.weights`

    def make(
        self, model: Callable[..., nn.Module], trial: Trial, device: Device, may_pack: bool = False
    ) -> nn.Module:
        """Builds the model under the trial's seed, so that like constructors draw equal weights."""
        seed_everything(trial.seed_for("constructor"))
        return self.build(model, device, may_pack)

    def build(self, model: Callable[..., nn.Module], device: Device, may_pack: bool) -> nn.Module:
        """`may_pack` says that the result depends on what the constructor does with its weights."""
        construct = partial(model, *self.args, **self.kwargs)
        made = build_on(device, construct, not may_pack) if self.draws_on_device else construct()
        return made.to(device=device, dtype=self.dtype)


class ReferenceCache:
    """Keeps the most recently built reference model, since a trial's variations share it."""

    def __init__(self, model: type[nn.Module]) -> None:
        self._model = model
        self._last: tuple[str, nn.Module] | None = None

    def of(self, construction: Construction, trial: Trial, device: Device) -> nn.Module:
        key = f"{construction} {trial.seed} {device}"
        if self._last is None or self._last[0] != key:
            self._last = None
            self._last = key, construction.make(self._model, trial, device)
        return self._last[1]


@dataclass(frozen=True)
class TrialData:
    """The sizes, model state and inputs that were drawn for one trial."""

    trial: Trial
    device: Device
    sizes: dict[str, int]
    construction: Construction
    reference_model: nn.Module  # never called
    state: dict[str, Tensor]
    inputs: dict[str, Any]
    # The new values of each constant parameter, by the `constant_key` of its old ones.
    redrawn: Mapping[tuple[float, int], Tensor] = field(default_factory=dict)
    in_place: tuple[str, ...] = ()  # the inputs that the call changes, which count as outputs
    may_overwrite: tuple[str, ...] = ()  # the inputs that may hold anything after the call
    passing: Passing = "position"
    output_buffers: tuple[str, ...] = ()  # the inputs that only give the call memory to write to

    @property
    def written(self) -> tuple[str, ...]:
        """The inputs that must be restored before each call."""
        return (*self.in_place, *self.may_overwrite)

    @property
    def has_weights_from_device(self) -> bool:
        """Whether the constructor alone, under the same seed, may draw other weights."""
        count = sum(tensor.numel() for tensor in state_of(self.reference_model).values())
        return self.construction.draws_on_device and count > CPU_VALUES

    @cached_property
    def nbytes(self) -> int:
        return count_bytes([self.inputs, self.state])

    @property
    def read_bytes(self) -> int:
        return self.nbytes - count_bytes([self.inputs[name] for name in self.output_buffers])


@dataclass(frozen=True)
class Case:
    name: str
    sizes: dict[str, int] = field(default_factory=dict)
    suites: tuple[Suite, ...] = ("pr", "nightly")
    trials: int = 5
    benchmark: bool = True
    needs_gpu: bool = False
    differentiable: tuple[str, ...] = ()
    batches: tuple[Batch, ...] = ()
    sequences: tuple[Padding | Chunking, ...] = ()
    baselines: tuple[str, ...] = BUILT_IN_BASELINES
    work: WorkCounts = field(default_factory=WorkCounts)
    min_speedup: Mapping[str, float] = field(default_factory=dict)
    tolerance: Tolerance | None = None  # it comes before the problem's
    requires: tuple[str, ...] = ()
    raises: tuple[str, ...] = ()  # the candidate must raise an exception with one of these names
    matrix: MatrixPoint | None = None

    @property
    def directions(self) -> tuple[Direction, ...]:
        return get_args(Direction) if self.differentiable else ("forward",)


@dataclass(frozen=True)
class Randomness:
    replay: RandomCheck
    uniforms: RandomCheck


OWN_INPUTS = Variation("own inputs")  # a trial's inputs exactly as its format would draw them


@dataclass(frozen=True)
class Grader:
    """What another benchmark's format adds to a problem: its candidates, and its own verdict."""

    name: str
    rounds: int  # how many sets of inputs it checks in each case
    adopt: Callable[[Candidate], Candidate]  # gives a candidate that is called as the reference is
    entry: Callable[[Candidate], tuple[Path, str] | None]  # its Python file and function, for lint
    # Takes the candidate's outputs and the reference's, and says why the format refuses them. It
    # is None if kernelgate does not have the format's rule for this problem.
    fault: Callable[[Trial, Device, Sequence[Tensor], Sequence[Tensor]], str | None] | None
    tolerance: Callable[[TrialData], Tolerance | None] = lambda draw: None  # if it is in code


@dataclass(frozen=True)
class Problem:
    name: str
    path: Path
    load_reference: Callable[[], type[nn.Module]]  # call it only after `build` has run
    reference_path: Path  # the spec's path, if the reference is in a package
    cases: dict[str, Case]
    draw: Callable[[Trial, Device], TrialData]
    domain: Callable[[TrialData], Domain]  # takes a case's trial 0, and gives that case's domain
    tolerance: Tolerance
    candidate: Candidate | None = None
    build: Command | None = None
    candidate_globals: Mapping[str, object] = field(default_factory=dict)
    is_problem_file: bool = False
    in_memory: bool = False  # it is made of Python objects, so no other process can load it
    deferred: bool = False  # the reference is imported only when it is first used
    device: Device | None = None
    outputs: tuple[str, ...] = ()
    optional_outputs: bool = False  # the cases differ in arguments that may turn an output off
    in_place: tuple[str, ...] = ()  # the inputs that are changed in any case
    deterministic: bool = False
    same_strides: bool = False
    setup: Symbol | None = None  # a part of the candidate, so only its worker imports it
    judge: Callable[[], Callable[..., Any]] | None = None  # imports the judge and returns it
    requires: tuple[str, ...] = ()  # what even the build needs
    of_baseline: bool = False  # a baseline is checked, and not the candidate
    # Takes a case and the error of its reference, and says what may be wrong with the spec.
    advice: Callable[[str, str], str | None] = lambda case, error: None
    randomness: Randomness | None = None
    rivals: Mapping[str, Callable[[], type[nn.Module]]] = field(default_factory=dict)
    lines: Mapping[str, int] = field(default_factory=dict)  # the line of each top-level key
    error_at_key: Callable[[tuple[str | int, ...], str], InputError] | None = None
    unused_settings: Callable[[Sequence[OutputCheck]], list[Finding]] = lambda checked: []
    grader: Grader | None = None

    @property
    def reference(self) -> type[nn.Module]:
        return self.load_reference()

    @cached_property
    def matrix_places(self) -> dict[str, tuple[int, int]]:
        """For each case of a matrix: its position there, and the number of that matrix's cases."""
        matrices = defaultdict[str, list[str]](list)
        for case in self.cases.values():
            if case.matrix:
                matrices[case.matrix.name].append(case.name)
        return {n: (at, len(names)) for names in matrices.values() for at, n in enumerate(names)}

    def tolerance_for(self, draw: TrialData) -> TrialTolerance:
        own = self.cases[draw.trial.case].tolerance
        own = own or (self.grader.tolerance(draw) if self.grader else None)
        return TrialTolerance([*filter(None, [own]), self.tolerance], draw.sizes, self.of_baseline)

    @contextmanager
    def placing_argument_errors(self) -> Iterator[None]:
        try:
            yield
        except ArgumentError as error:
            raise self.error(("inputs",), str(error)) from None

    def error(self, place: tuple[str | int, ...], cause: str) -> InputError:
        """Returns an error for the spec's key at `place`, for faults found only at run time."""
        if self.error_at_key:
            return self.error_at_key(place, cause)
        return InputError.at(self.path, None, cause)


def state_of(model: nn.Module) -> dict[str, Tensor]:
    """Returns the parameters and buffers, except those of lazy layers that have not yet run."""
    if isinstance(model, Function):
        return {}
    state = dict(model.named_parameters()) | dict(model.named_buffers())
    kept = (item for item in state.items() if not nn.parameter.is_lazy(item[1]))
    return {name.replace(COMPILED_PREFIX, ""): tensor for name, tensor in kept}
