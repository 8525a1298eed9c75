"""Defines the messages between the parent process and a worker.

Requests are pickled. Replies are JSON, and tensors come back in files that load without running
code, because the parent does not trust the worker.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, TypeVar

from kernelgate.build.built import Build
from kernelgate.build.command import Command
from kernelgate.coverage import Watched
from kernelgate.environment import Device
from kernelgate.figures import Launches, Memory, Missing
from kernelgate.problem.batch import Batch
from kernelgate.problem.definition import Trial
from kernelgate.problem.domain import Mode, ProbeView
from kernelgate.problem.mutants import Mutation
from kernelgate.problem.outputs import Layout
from kernelgate.problem.sequence import Rearrangement, Whole
from kernelgate.problem.symbol import Candidate, Symbol
from kernelgate.record import Contender, Direction, Loading, Verdict
from kernelgate.value import Value
from kernelgate.worker.revision_imports import RevisionImports

# If this environment variable is set, a worker starts CUDA before its first request.
EARLY_CUDA = "_KERNELGATE_EARLY_CUDA"
# To move the median, a candidate must cheat in half its timed calls. Checking this many misses that
# in 1 run of 4096.
FEWEST_TIMED_CALLS = 12

ReplyT = TypeVar("ReplyT", bound=Value)
Unusable = Literal["nan", "infinity"]


@dataclass(frozen=True)
class Conditions:
    """How a checked call's inputs, memory and streams are set up.

    None of these changes the correct result. A band is a guard region on each side of a tensor.
    """

    guarded: bool = True  # the candidate's allocations are poisoned and get bands
    growing: bool = False  # the candidate resizes its allocations, so they cannot have bands
    bands: Literal["large", "nan", "zero"] = "large"  # what the inputs' bands hold
    held: bool = False  # the GPU waits until the call and a copy of its results are queued
    moved: bool = False  # the inputs are not in the previous trial's buffers
    view: ProbeView | None = None
    viewed: tuple[str, ...] = ()  # the inputs that are passed as that kind of view
    stream: Literal["late_inputs", "busy_default"] | None = None
    slack_bytes: int = 0  # unused memory after each guarded tensor, for accesses far outside it
    delay_ms: int = 20  # how long the GPU is held back, for `held` and `stream`
    mode: Mode | None = None
    state_compared: bool = False  # state that the reference changes must change in the same way
    may_refuse: bool = False  # an exception is expected, so the worker outlives it
    limited: bool = False  # the trial is not worth much time, memory or compiling


_USUAL_CONDITIONS = Conditions()


class Message(Value):
    """A message from a worker.

    `idle` and `compiling` tell the parent which time limit applies. `built` and `not_built` report
    a build. Each of the other kinds ends the request.
    """

    kind: Literal[
        "idle", "compiling", "built", "not_built", "reply", "verdict", "bad_input", "machine_fault"
    ]
    build: Build | None = None
    reply: dict[str, Any] | None = None
    verdict: Verdict | None = None
    text: str = ""
    tf32: bool = False  # the model has turned TF32 on
    tuned: bool = False  # it has chosen kernels by timing them
    watched: Watched | None = None  # sent when it has changed


class Request(Generic[ReplyT]):
    reply: ClassVar[type[Value]] = Value

    def trial_conditions(self) -> Conditions:
        """The conditions of the checked trial that this request is a part of."""
        return getattr(self, "conditions", None) or _USUAL_CONDITIONS


class Prepared(Value):
    rebuilt: bool
    unmatched: list[str]
    digests: dict[str, int]


class IpcHandle(Value):
    """An address in the worker's GPU memory: a CUDA IPC handle in hex, and an offset in bytes."""

    handle: str
    offset: int


class Called(Value):
    handles: list[IpcHandle]
    devices: list[str]
    strides: list[list[int]]
    digests: dict[str, int]
    outputs_digest: int
    changed_state: list[str]
    overrun: str | None  # where it wrote into a band
    unfinished: bool  # a result changed after the call had returned
    delay_ran_out: bool  # the GPU's delay ended before the host had queued the whole call


class Rows(Value):
    """The shape of each output, and a checksum of each row for those with the requested axis."""

    shapes: list[list[int]]
    digests: dict[int, list[int]]
    overrun: str | None


class Positions(Value):
    """For each output that can be compared: its axis along the sequence, and their checksums."""

    axes: dict[str, int | None]
    digests: dict[str, list[int]]
    wrong_shape: str | None = None
    overrun: str | None


class Raised(Value):
    names: list[str]  # of the exception's class and its bases. Empty if the call returned
    text: str


class ValidatedTrial(Value):
    reason: str | None
    operations: int = 0  # these two are given if they were `counted`
    elements: int = 0


class FiveTrials(Value):
    correct: bool
    metadata: dict[str, str | list[str]]


class Traced(Value):
    launches: Launches | None  # None if the profiler recorded no GPU activity


class KernelUse(Value):
    launched: bool = False  # an extension, a custom operator, Triton or ctypes was called
    used: bool = False  # the output depends on values that PyTorch did not compute
    doubt: str | None = None  # why `used` may wrongly be false


class MeasuredMemory(Value):
    memory: Memory
    missing: list[Missing]


class Repeated(Value):
    elapsed_s: float


class TimedCall(Value):
    """`number` identifies the call's inputs, through `timed_trial`."""

    number: int
    layout: Layout


class TimedCalls(Value):
    calls: list[TimedCall]


class Warmed(Value):
    host_us: float
    moved_bytes: int
    written_bytes: int | None
    dtype: str


class Rewarmed(Value):
    host_us: float


class Samples(Value):
    samples_us: list[float]


@dataclass(frozen=True)
class TryGpu(Request[Value]):
    """Runs a PyTorch kernel to test the GPU. The worker is used for nothing else."""


@dataclass(frozen=True)
class RunCommand(Request[Value]):
    """Runs a spec's build command. The worker is used for nothing else."""

    command: Command
    device: Device


@dataclass(frozen=True)
class Load(Request[Value]):
    """Imports the model, which builds its kernels. Without a `spec`, the model cannot be run."""

    contender: Contender
    spec: Path | None
    candidate: Candidate | None
    device: Device
    dtype: str | None = None
    tamper_checked: bool = True  # false lets the candidate patch what it likes
    mutation: Mutation | None = None  # of the reference, in place of a candidate
    imports: RevisionImports | None = None  # for the candidate of another revision
    setup: Symbol | None = None
    own_candidate: bool = True  # false if the candidate is not the one that the spec names
    cross_checked: bool = False  # the parent has loaded the spec, and so has checked its cases


@dataclass(frozen=True)
class SetLoading(Request[Value]):
    """Chooses how the model gets the weights of all later trials."""

    loading: Loading


@dataclass(frozen=True)
class Prepare(Request[Prepared]):
    """Draws a trial and gives it to the model.

    Without `conditions`, as for timing, the inputs are used as drawn and get no bands.
    """

    reply = Prepared
    trial: Trial
    conditions: Conditions | None = None


@dataclass(frozen=True)
class Call(Request[Called]):
    """Calls the model on the prepared trial. Outputs, gradients and `inputs` go to `file`.

    `inputs` may name parameters and buffers too.
    """

    reply = Called
    seed: int | None
    wrt: tuple[str, ...]
    file: Path
    layout: Layout  # the reference's
    inputs: tuple[str, ...] = ()
    backward: bool = True  # false stops after the forward pass, even with `wrt`
    conditions: Conditions | None = None  # those of the `Prepare` before it


@dataclass(frozen=True)
class CallToRaise(Request[Raised]):
    """Builds the model for a trial that it should refuse, and calls it."""

    reply = Raised
    trial: Trial


@dataclass(frozen=True)
class EndSharing(Request[Value]):
    """Releases the GPU tensors that the last call shared, after saving them to `file` if given."""

    file: Path | None


@dataclass(frozen=True)
class CallOnRows(Request[Rows]):
    """Calls the model on a batch made of these rows of the prepared trial."""

    reply = Rows
    seed: int
    batch: Batch
    rows: list[int]
    output_axes: dict[int, int]
    layout: Layout


@dataclass(frozen=True)
class CallRearranged(Request[Positions]):
    """Calls the model on the prepared trial, padded or in chunks."""

    reply = Positions
    seed: int
    way: Rearrangement
    whole: Whole
    layout: Layout


@dataclass(frozen=True)
class RunOnce(Request[Value]):
    """Calls the model on the prepared trial, for a tool such as compute-sanitizer to observe."""

    wrt: tuple[str, ...]


@dataclass(frozen=True)
class ValidateTrial(Request[ValidatedTrial]):
    """Asks whether the reference gives a result without `refused` values, and if not, why."""

    reply = ValidatedTrial
    trial: Trial
    refused: tuple[Unusable, ...]
    counted: bool = False  # the reply says how much work the draw and the reference did


@dataclass(frozen=True)
class RunFiveTrials(Request[FiveTrials]):
    reply = FiveTrials


@dataclass(frozen=True)
class Trace(Request[Traced]):
    """Calls the model on the prepared trial under PyTorch's profiler."""

    reply = Traced
    direction: Direction


@dataclass(frozen=True)
class FindKernelUse(Request[KernelUse]):
    """Tests whether the output comes from the model's own kernel. Nothing may be timed after it."""

    reply = KernelUse
    trial: Trial
    earlier_calls: int  # since a model may change its method after some calls


@dataclass(frozen=True)
class MeasureMemory(Request[MeasuredMemory]):
    """Prepares the trial in a new worker, and measures the memory of its model and of a call."""

    reply = MeasuredMemory
    trial: Trial
    direction: Direction


@dataclass(frozen=True)
class Repeat(Request[Repeated]):
    """Calls the model back to back on the prepared trial. The first such request is a warm-up."""

    reply = Repeated
    direction: Direction
    calls: int


@dataclass(frozen=True)
class CollectCounters(Request[Value]):
    """Calls the model on the prepared trial for Nsight Compute, which reports it under `label`."""

    direction: Direction
    label: int


@dataclass(frozen=True)
class Warm(Request[Warmed]):
    """Chooses the work that `Sample` will time, and warms it up.

    `copy` is a plain memory copy, and the others run the prepared trial. `fresh` is the forward
    pass with new input values for each call. The inputs in `scaled` then get a new scale too.
    """

    reply = Warmed
    work: Direction | Literal["fresh", "copy"]
    scaled: tuple[str, ...] = ()


@dataclass(frozen=True)
class Rewarm(Request[Rewarmed]):
    """Measures the host's time again, after a `Warm` during which others used the device."""

    reply = Rewarmed


@dataclass(frozen=True)
class Sample(Request[Samples]):
    """Times calls."""

    reply = Samples
    count: int


@dataclass(frozen=True)
class SaveTimedCalls(Request[TimedCalls]):
    """Saves an `Excerpt` of each output, for a random choice of the fresh calls that were timed."""

    reply = TimedCalls
    file: Path


@dataclass(frozen=True)
class Release(Request[Value]):
    """Frees the memory of the prepared trial."""


@dataclass(frozen=True)
class Reset(Request[Value]):
    """Forgets the problem and the model, so that the worker can load others."""
