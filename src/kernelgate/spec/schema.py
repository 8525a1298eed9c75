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
    """Two functions of (model, inputs, outputs), by which random outputs are judged."""

    replay: str
    """Returns the outputs that the candidate must have given, for the noise that it drew."""
    uniforms: str
    """Returns a matrix that holds independent uniforms if the outputs are rightly distributed."""


class Properties(Section):
    deterministic: bool = False
    """The same inputs and seed give the same bits."""
    differentiable: tuple[str, ...] = ()
    """The inputs and parameters whose gradients are checked and timed."""
    stochastic: Stochastic | None = None
    batch_invariant: Names = False
    """The sizes that count rows whose bits ignore the batch. True is the first input's first."""


class DomainSection(Section):
    """What the kernel must take beyond the cases' own trials."""

    smallest: dict[str, Size] = {}
    """The least that a jittered size may be, where that is not 1."""
    scales: dict[str, tuple[Finite, ...]] = {}
    """By input, factors that its values may be multiplied by. A negative one turns their sign."""
    views: Names = False
    """The inputs that may be strided or misaligned. True is all of them."""
    any_stream: bool = True
    """False makes it a warning if the kernel ignores the current stream."""


class CaseSection(Section):
    sizes: dict[str, Size] = {}
    suites: tuple[Suite, ...] = Field(("pr", "nightly"), min_length=1)
    benchmark: bool = True
    """False checks the case without timing it."""
    needs_gpu: bool = False
    """Too large for a CPU, where it is reported as not run."""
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
    """The dtype of the model, and of inputs that name none."""
    init: dict[str, Any] = {}
    """Keywords of the constructor or the function: sizes, numbers, lists, or {literal: text}."""
    state: dict[str, Generator] = {}
    """Parameters and buffers, drawn anew for each trial."""
    inputs: dict[str, Input]
    """In the order of forward()."""
    outputs: tuple[str, ...] = ()
    """Names for what forward() returns."""
    in_place: NameList = ()
    """The inputs that the call changes, which are judged as outputs."""
    jitter: dict[str, Fraction] = {}
    """How far from a case's size each trial may draw it, as a fraction."""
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
    """The least speed-up of the forward pass that passes: over eager, or by baseline."""
    cases: dict[str, CaseSection] = Field(min_length=1)


if __name__ == "__main__":
    print(json.dumps(Spec.model_json_schema(), indent=2))
