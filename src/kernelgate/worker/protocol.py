"""The messages between a parent and its worker.

Requests are pickled. What comes back is JSON, and tensors in files that load without running code.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, TypeVar

from kernelgate.build.built import Build
from kernelgate.build.command import Command
from kernelgate.environment import Device
from kernelgate.figures import Launches, Memory, Missing
from kernelgate.problem.batch import Batch
from kernelgate.problem.definition import Trial
from kernelgate.problem.mutants import Mutation
from kernelgate.problem.outputs import Layout
from kernelgate.problem.symbol import Candidate
from kernelgate.record import Contender, Direction, Verdict
from kernelgate.value import Value
from kernelgate.worker.revision_imports import RevisionImports

# In a worker's environment, it makes the worker start CUDA before any request asks for that.
EARLY_CUDA = "_KERNELGATE_EARLY_CUDA"

ReplyT = TypeVar("ReplyT", bound=Value)
View = Literal["strided", "transposed", "misaligned"]


@dataclass(frozen=True)
class Conditions:
    """How a checked call meets its inputs and its memory. None of it changes the right answer."""

    guarded: bool = True  # what the candidate allocates is poisoned, and gets bands
    growing: bool = False  # it resizes what it allocates, which then can have no bands
    quiet_bands: bool = False  # those of the inputs hold zeros
    held: bool = False  # the device waits while the host queues the call and reads its results
    view: View | None = None
    viewed: tuple[str, ...] = ()
    stream: Literal["late_inputs", "busy_default"] | None = None
    delay_ms: int = 20  # how long the GPU is held back, for `held` and `stream`


class Message(Value):
    """`idle` and `compiling` tell the parent which time limit applies. The last four end a call."""

    kind: Literal["idle", "compiling", "built", "reply", "verdict", "bad_input", "machine_fault"]
    build: Build | None = None
    reply: dict[str, Any] | None = None
    verdict: Verdict | None = None
    text: str = ""
    tf32: bool = False  # the model has turned TF32 on


class Request(Generic[ReplyT]):
    reply: ClassVar[type[Value]] = Value


class Prepared(Value):
    rebuilt: bool
    unmatched: list[str]
    digests: dict[str, int]


class IpcHandle(Value):
    """A place in the worker's GPU memory: a CUDA IPC handle in hex, and the bytes past it."""

    handle: str
    offset: int


class Called(Value):
    handles: list[IpcHandle]
    devices: list[str]
    digests: dict[str, int]
    outputs_digest: int
    changed_state: list[str]
    overrun: str | None  # where it wrote into a band
    unfinished: bool  # a result changed after the call had returned
    delay_ran_out: bool  # the GPU went on before the host had queued the whole call


class Rows(Value):
    """For each output: its shape, and a checksum of each of its rows if it has the asked axis."""

    shapes: list[list[int]]
    digests: dict[int, list[int]]
    overrun: str | None


class ValidatedTrial(Value):
    reason: str | None


class FiveTrials(Value):
    correct: bool
    metadata: dict[str, str | list[str]]


class Traced(Value):
    launches: Launches | None  # none if the profiler cannot see


class MeasuredMemory(Value):
    memory: Memory
    missing: list[Missing]


class Repeated(Value):
    elapsed_s: float


class TimedCall(Value):
    """The bits at each output's `sample_places`, from the call on this `timed_trial`."""

    number: int
    outputs: list[list[int]]
    layout: Layout


class Warmed(Value):
    host_us: float
    moved_bytes: int
    written_bytes: int | None
    dtype: str


class Samples(Value):
    samples_us: list[float]
    calls: list[TimedCall]


@dataclass(frozen=True)
class TryGpu(Request[Value]):
    """Runs a kernel of PyTorch's, in a worker that does nothing else."""


@dataclass(frozen=True)
class RunCommand(Request[Value]):
    """Runs a spec's build command, in a worker that does nothing else."""

    command: Command
    device: Device


@dataclass(frozen=True)
class Load(Request[Value]):
    """Imports the model, which builds it. Without a spec that is all the worker can do."""

    contender: Contender
    spec: Path | None
    candidate: Candidate | None
    device: Device
    dtype: str | None = None
    tamper_checked: bool = True  # false lets the candidate patch what it likes
    mutation: Mutation | None = None  # of the reference, in place of a candidate
    imports: RevisionImports | None = None  # for the candidate of another revision


@dataclass(frozen=True)
class Prepare(Request[Prepared]):
    """Without `conditions` the inputs stay as they were drawn, for timing."""

    reply = Prepared
    trial: Trial
    conditions: Conditions | None = None


@dataclass(frozen=True)
class Call(Request[Called]):
    """One call on the prepared trial. The outputs, gradients and these `inputs` go to `file`."""

    reply = Called
    seed: int | None
    wrt: tuple[str, ...]
    file: Path
    layout: Layout  # the reference's
    inputs: tuple[str, ...] = ()
    backward: bool = True  # false stops after the forward pass, even with `wrt`


@dataclass(frozen=True)
class EndSharing(Request[Value]):
    """Ends the last call's loans. With a `file`, what was lent goes there first."""

    file: Path | None


@dataclass(frozen=True)
class CallOnRows(Request[Rows]):
    """One call on a batch made of these rows of the prepared trial."""

    reply = Rows
    seed: int
    batch: Batch
    rows: list[int]
    output_axes: dict[int, int]
    layout: Layout


@dataclass(frozen=True)
class RunOnce(Request[Value]):
    """One call on the prepared trial, for a tool that watches the process."""

    wrt: tuple[str, ...]


@dataclass(frozen=True)
class ValidateTrial(Request[ValidatedTrial]):
    """Why the reference has no answer to a trial, if so. Unless `finite`, infinity is an answer."""

    reply = ValidatedTrial
    trial: Trial
    finite: bool


@dataclass(frozen=True)
class RunFiveTrials(Request[FiveTrials]):
    reply = FiveTrials


@dataclass(frozen=True)
class Trace(Request[Traced]):
    """One call on the prepared trial, under PyTorch's profiler."""

    reply = Traced
    direction: Direction


@dataclass(frozen=True)
class MeasureMemory(Request[MeasuredMemory]):
    """Prepares the trial in a new worker, and measures the memory of its model and of a call."""

    reply = MeasuredMemory
    trial: Trial
    direction: Direction


@dataclass(frozen=True)
class Repeat(Request[Repeated]):
    """Calls on the prepared trial with nothing between them. The first request is a warm-up."""

    reply = Repeated
    direction: Direction
    calls: int


@dataclass(frozen=True)
class CollectCounters(Request[Value]):
    """One call on the prepared trial for Nsight Compute, whose report has it under `label`."""

    direction: Direction
    label: int


@dataclass(frozen=True)
class Warm(Request[Warmed]):
    """Makes the prepared trial, or else a plain copy, the work that `Sample` times.

    `fresh` is the forward pass, on new values at each call, with the inputs `scaled` anew too.
    """

    reply = Warmed
    work: Direction | Literal["fresh", "copy"]
    scaled: tuple[str, ...] = ()


@dataclass(frozen=True)
class Sample(Request[Samples]):
    reply = Samples
    count: int


@dataclass(frozen=True)
class Release(Request[Value]):
    """Gives back the memory of the prepared trial."""
