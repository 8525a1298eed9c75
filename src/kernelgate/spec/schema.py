"""The keys of a spec. Run as a module, it prints the JSON Schema for editors."""

# ruff: noqa: RUF012 (pydantic copies mutable defaults)

import json
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from kernelgate.environment import Device
from kernelgate.problem.fields import (
    BUILT_IN_BASELINES,
    Dtype,
    Finite,
    Floors,
    Fraction,
    Label,
    NameList,
    Names,
    Section,
    ShellCommand,
    Size,
    Suite,
    TrialCount,
)
from kernelgate.problem.tolerance import Tolerance
from kernelgate.problem.work import WorkSection
from kernelgate.spec.generators import Generator, Input


class Stochastic(Section):
    """Two functions of (model, inputs, outputs) that are used to check random outputs."""

    replay: str
    """Returns the correct outputs for the random numbers that the candidate drew."""
    uniforms: str
    """Returns a matrix of values that are independent and uniform if the outputs are correct."""


class Properties(Section):
    deterministic: bool = False
    """The same inputs and seed give the same bits."""
    differentiable: tuple[str, ...] = ()
    """The inputs and parameters whose gradients are checked and timed."""
    stochastic: Stochastic | None = None
    batch_invariant: Names = False
    """The batch sizes. A row's output bits must not depend on the rest of the batch.

    True means the first axis of the first input.
    """


class DomainSection(Section):
    """The inputs that the kernel must accept in addition to the cases' own trials."""

    smallest: dict[str, Size] = {}
    """The minimum of each jittered size. The default is 1."""
    scales: dict[str, tuple[Finite, ...]] = {}
    """For each input, factors that its values may be multiplied by. They may be negative."""
    views: Names = False
    """The inputs that may be strided or misaligned. True means all of them."""
    any_stream: bool = True
    """If false, a kernel that ignores the current stream gets a warning instead of failing."""


class CaseSection(Section):
    sizes: dict[str, Size] = {}
    suites: tuple[Suite, ...] = Field(("pr", "nightly"), min_length=1)
    benchmark: bool = True
    """False checks the case without timing it."""
    needs_gpu: bool = False
    """The case is too large for a CPU. Without a GPU it is reported as not run."""
    trials: TrialCount | None = None
    dtype: Dtype | None = None
    jitter: dict[str, Fraction] = {}
    state: dict[str, Generator | None] = {}
    """Replaces the spec's generators by name; null leaves the constructor's values."""
    inputs: dict[str, Input | None] = {}
    """Replaces the spec's inputs by name; null passes None."""
    init: dict[str, Any] = {}
    differentiable: tuple[str, ...] | None = None
    batch_invariant: Names | None = None
    baselines: tuple[str, ...] | None = None
    work: WorkSection = WorkSection()
    min_speedup: Floors | None = None


class Spec(Section):
    """A kernelgate spec. Paths are relative to its file."""

    version: Annotated[Literal[1], BeforeValidator(lambda value: 1 if value == "1" else value)]
    reference: str
    """A Python file that defines Model, or `package.module:function`, or `file.py:function`."""
    candidate: str | None = None
    """A Python file that defines ModelNew, or `package.module:function`, or `file.py:function`."""
    build: ShellCommand | None = None
    """A shell command that builds the candidate's package. It runs in the spec's folder."""
    device: Device | None = None
    """Set it when the candidate runs on only one kind of device."""
    dtype: Dtype | None = None
    """The dtype of the model, and the default for the inputs."""
    init: dict[str, Any] = {}
    """Keywords of the constructor or the function: sizes, numbers, lists, or {literal: text}."""
    state: dict[str, Generator] = {}
    """Parameters and buffers, drawn anew for each trial."""
    inputs: dict[str, Input]
    """The arguments of forward(), in order."""
    outputs: tuple[str, ...] = ()
    """Names for what forward() returns."""
    in_place: NameList = ()
    """The inputs that the call changes, which are checked as outputs."""
    jitter: dict[str, Fraction] = {}
    """For each size, the fraction by which a trial may differ from the case's value."""
    trials: TrialCount = 5
    tolerance: Tolerance = Tolerance()
    domain: DomainSection = DomainSection()
    properties: Properties = Properties()
    rivals: dict[Label, str] = {}
    """Other implementations to time, each as `package.module:name` or `file.py:name`."""
    baselines: tuple[str, ...] = BUILT_IN_BASELINES
    """What is timed beside the candidate: eager, compile, or a rival's name. All by default."""
    work: WorkSection = WorkSection()
    min_speedup: Floors = {}
    """The required speed-up of the forward pass: one number over eager, or one per baseline."""
    cases: dict[str, CaseSection] = Field(min_length=1)


if __name__ == "__main__":
    print(json.dumps(Spec.model_json_schema(), indent=2))
