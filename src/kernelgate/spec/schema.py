"""The keys of a spec. Run as a module, it prints the JSON Schema for editors."""

# ruff: noqa: RUF012 (pydantic copies mutable defaults)

import json
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, PlainValidator, TypeAdapter, WithJsonSchema

from kernelgate.environment import Device
from kernelgate.errors import unknown
from kernelgate.problem.domain import Kind, View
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
    SizeOrExpression,
    Suite,
    TrialCount,
)
from kernelgate.problem.requirement import Requirements
from kernelgate.problem.sequence import Side
from kernelgate.problem.tolerance import Tolerance
from kernelgate.problem.work import WorkSection
from kernelgate.spec.generators import AnyInput, Generator
from kernelgate.spec.values import Argument

_NAMES: TypeAdapter[Any] = TypeAdapter(Names)


def _views(value: Any) -> Any:
    if not isinstance(value, dict):
        return _NAMES.validate_python(value)
    kinds = {n: tuple(own) if isinstance(own, list | tuple) else (own,) for n, own in value.items()}
    for kind in (kind for own in kinds.values() for kind in own if kind not in get_args(View)):
        raise ValueError(unknown("view", str(kind)[:60], get_args(View)))
    return kinds


def _exception_names(value: Any) -> Any:
    given = value if isinstance(value, list | tuple) else [value]
    names = [one.__name__ if isinstance(one, type) else one for one in given]
    if not all(isinstance(name, str) and name.rpartition(".")[2].isidentifier() for name in names):
        raise ValueError(f"must be the name of an exception, such as ValueError, not {value!r:.60}")
    return tuple(name.rpartition(".")[2] for name in names)


Views = Annotated[
    bool | tuple[str, ...] | dict[str, tuple[View, ...]],
    PlainValidator(_views, json_schema_input_type=Names | dict[str, View | tuple[View, ...]]),
]
Exceptions = Annotated[
    tuple[str, ...], BeforeValidator(_exception_names, json_schema_input_type=str | tuple[str, ...])
]
Fill = Annotated[float, WithJsonSchema({"type": ["number", "boolean", "string"]})]  # "-inf" is text


class Stochastic(Section):
    """Two functions of (model, inputs, outputs) that are used to check random outputs."""

    replay: str
    """Returns the correct outputs for the random numbers that the candidate drew."""
    uniforms: str
    """Returns a matrix of values that are independent and uniform if the outputs are correct."""


class PaddingSection(Section):
    size: NameList = Field(min_length=1)
    """The sizes that measure the sequence. All get the same padding."""
    fill: dict[str, Fill] = {}
    """The value that marks padding in each of these inputs. The others repeat real values."""
    side: Literal["left", "right", "both"] = "both"

    @property
    def sizes(self) -> tuple[str, ...]:
        return self.size

    @property
    def sides(self) -> tuple[Side, ...]:
        return get_args(Side) if self.side == "both" else (self.side,)


class ChunkSection(Section):
    size: str
    """The size that is cut into chunks."""
    history: str | None = None
    """A size of which each chunk gets all up to its own end, such as the keys of attention."""
    carry: dict[str, str] = {}
    """For each input that is a state, the output of the chunk before that replaces it."""

    @property
    def sizes(self) -> tuple[str, ...]:
        return (self.size,) if self.history is None else (self.size, self.history)


def _sequence_property(value: Any) -> Any:
    if value is True:
        raise ValueError("must be the name of the sequence's size, or a mapping with `size`")
    if isinstance(value, str | list | tuple):
        return {"size": value}
    return None if value is False else value


PaddingInvariant = Annotated[
    PaddingSection | None,
    BeforeValidator(
        _sequence_property, json_schema_input_type=PaddingSection | NameList | Literal[False]
    ),
]
ChunkInvariant = Annotated[
    ChunkSection | None,
    BeforeValidator(_sequence_property, json_schema_input_type=ChunkSection | str | Literal[False]),
]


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
    padding_invariant: PaddingInvariant = None
    """Padding the sequence must not change the bits of its outputs."""
    chunk_invariant: ChunkInvariant = None
    """Running the sequence in chunks must not change the bits of its outputs."""
    cuda_graph: bool = False
    """Captured in a CUDA graph once and replayed on new values, it is still right."""
    compiles: bool = False
    """It is right under torch.compile(fullgraph=True), and its custom operators pass opcheck."""
    same_strides: bool = False
    """The outputs are laid out in memory as the reference's are."""


class DomainSection(Section):
    """The inputs that the kernel must accept in addition to the cases' own trials."""

    smallest: dict[str, SizeOrExpression] = {}
    """The minimum of each jittered size. The default is 1."""
    multiple_of: dict[str, SizeOrExpression] = {}
    """What each of these sizes is always a multiple of."""
    scales: dict[str, tuple[Finite, ...]] = {}
    """For each input, factors that its values may be multiplied by. They may be negative."""
    views: Views = False
    """The inputs that may have any layout, or the layouts of each. True means all and any."""
    any_stream: bool = True
    """If false, a kernel that ignores the current stream gets a warning instead of failing."""
    zero_rows: Names | None = None
    """Rows or whole inputs of zeros. Like the next keys: true, false, or the inputs to promise."""
    outliers: Names | None = None
    """A few values that are thousands of times larger than the rest."""
    large_offset: Names | None = None
    """Values with a mean that is far larger than their spread."""
    large_values: Names | None = None
    """Values of about a million, or of 8,000 in float16."""
    tiny_values: Names | None = None
    """Rows whose values are far smaller than usual, down to where their squares underflow."""
    ties: Names | None = None
    """Many equal values."""
    minus_inf: Names | None = None
    """Runs of -inf, as a mask leaves."""
    plus_inf: Names | None = None
    """A few values of +inf."""
    nan: Names | None = None
    """NaN reaches the outputs that depend on it, and no others."""
    repeated_indices: Names | None = None
    """Whole numbers that repeat. The default is true for `randint` without `distinct`."""
    sentinels: Names | None = None
    """Indices that the reference treats apart, such as `ignore_index`."""
    empty_batch: bool | None = None
    """No rows, or an empty sequence. Like the next keys: true fails a kernel, false skips it."""
    other_arguments: bool | None = None
    """A flag or a number that no case varies has another value, or an optional tensor is None."""
    edge_arguments: bool | None = None
    """A number is 0, or positive where the case has 0 or -1. `dim` names other axes, or none."""
    edge_integers: bool | None = None
    """Lengths that start at 1 are 0, and integers that are no indices are very large."""
    large_sizes: bool | None = None
    """One jittered size at a time is far larger than in any case, with the others small."""
    other_sizes: bool | None = None
    """One size at a time is 0, or has another value though it has no jitter."""
    other_dtypes: bool | None = None
    """The inputs have another floating-point dtype, mixed ones, or another dtype of index."""
    other_axes: bool | None = None
    """An input has one axis fewer, if the reference asks how many it has."""
    equal_inputs: bool | None = None
    """Two floating-point inputs that are drawn in the same way have the same values."""
    wide_strides: bool | None = None
    """The first axis has so large a stride that offsets pass 2^31."""
    unset_outputs: bool | None = None
    """An `in_place` input holds NaN before the call, where the reference only writes it."""
    gradient_views: bool | None = None
    """Output gradients that are transposed or expanded. The default is true."""
    kept_gradients: bool | None = None
    """The backward pass leaves the output gradients as they are."""
    second_backward: bool | None = None
    """A second backward pass through the same graph."""
    some_gradients: bool | None = None
    """Only one of the `differentiable` tensors requires a gradient."""
    later_calls: bool | None = None
    """A result, and what its backward pass needs, outlasts later calls. The default is true."""
    updated_state: bool | None = None
    """Buffers change as the reference's do."""

    @property
    def kinds(self) -> dict[Kind, bool | tuple[str, ...]]:
        return {kind: own for kind in get_args(Kind) if (own := getattr(self, kind)) is not None}


class CaseSection(Section):
    sizes: dict[str, SizeOrExpression] = {}
    matrix: dict[str, Annotated[tuple[Any, ...], Field(min_length=1)]] = {}
    """Lists of sizes, dtypes, inputs or arguments under `init`. Each combination is a case."""
    suites: tuple[Suite, ...] = Field(("pr", "nightly"), min_length=1)
    benchmark: bool = True
    """False checks the case without timing it."""
    needs_gpu: bool = False
    """The case is too large for a CPU. Without a GPU it is reported as not run."""
    requires: Requirements = ()
    """The GPUs that can run it: cuda, sm90 (or newer) or sm90a. Elsewhere it is not run."""
    raises: Exceptions = ()
    """The candidate must refuse these inputs with this exception."""
    tolerance: Tolerance | None = None
    """It comes before the spec's."""
    trials: TrialCount | None = None
    dtype: Dtype | None = None
    jitter: dict[str, Fraction] = {}
    state: dict[str, Generator | None] = {}
    """Replaces the spec's generators by name; null leaves the constructor's values."""
    inputs: dict[str, AnyInput] = {}
    """Replaces the spec's inputs by name; null passes None."""
    init: dict[str, Argument] = {}
    differentiable: tuple[str, ...] | None = None
    batch_invariant: Names | None = None
    padding_invariant: PaddingInvariant = None
    chunk_invariant: ChunkInvariant = None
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
    init: dict[str, Argument] = {}
    """Keywords of the constructor or the function: each is written like an input's `value`."""
    state: dict[str, Generator] = {}
    """Parameters and buffers, drawn anew for each trial."""
    inputs: dict[str, AnyInput]
    """The arguments of the call. They go by name if it has all these names, and else in order."""
    outputs: tuple[str, ...] = ()
    """Names for what forward() returns."""
    in_place: NameList = ()
    """The inputs that the call changes, which are checked as outputs."""
    may_overwrite: NameList = ()
    """The inputs that may hold anything after the call or its backward pass."""
    setup: str | None = None
    """A function that takes inputs by name, is not timed, and returns the function to call."""
    judge: str | None = None
    """A function that compares the values, as `file.py:function`."""
    requires: Requirements = ()
    """The GPUs that can run the candidate: cuda, sm90 (or newer) or sm90a."""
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
