"""The messages between a parent and its worker.

Requests are pickled. What comes back is JSON, and tensors in files that load without running code.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, TypeVar

from kernelgate.build.cache import Build
from kernelgate.machine import Device
from kernelgate.record import Contender, Direction, Value, Verdict
from kernelgate.spec.batch import Batch
from kernelgate.spec.problem import Trial

ReplyT = TypeVar("ReplyT", bound=Value)


class Message(Value):
    """`idle` and `compiling` tell the parent which time limit applies. The last four end a call."""

    kind: Literal["idle", "compiling", "built", "reply", "verdict", "bad_input", "machine_fault"]
    build: Build | None = None
    reply: dict[str, Any] | None = None
    verdict: Verdict | None = None
    text: str = ""


class Request(Generic[ReplyT]):
    reply: ClassVar[type[Value]] = Value


class Prepared(Value):
    rebuilt: bool
    unmatched: list[str]
    digests: dict[str, int]


class Called(Value):
    devices: list[str]
    digests: dict[str, int]


class Rows(Value):
    """For each output: its shape, and a checksum of each of its rows if it has the asked axis."""

    shapes: list[list[int]]
    digests: dict[int, list[int]]


class Warmed(Value):
    host_us: float
    moved_bytes: int


class Samples(Value):
    samples_us: list[float]


@dataclass(frozen=True)
class Load(Request[Value]):
    """Imports the model, which builds it. Without a spec that is all the worker can do."""

    contender: Contender
    spec: Path | None
    candidate: Path | None
    device: Device


@dataclass(frozen=True)
class Prepare(Request[Prepared]):
    reply = Prepared
    trial: Trial
    rebuild: bool = False


@dataclass(frozen=True)
class Call(Request[Called]):
    """One call on the prepared trial. The outputs and gradients are saved to `file`."""

    reply = Called
    seed: int | None
    wrt: tuple[str, ...]
    file: Path


@dataclass(frozen=True)
class CallOnRows(Request[Rows]):
    """One call on a batch made of these rows of the prepared trial."""

    reply = Rows
    seed: int
    batch: Batch
    rows: list[int]
    output_axes: dict[int, int]


@dataclass(frozen=True)
class Warm(Request[Warmed]):
    """Makes the prepared trial, or else a plain copy, the work that `Sample` times."""

    reply = Warmed
    work: Direction | Literal["copy"]


@dataclass(frozen=True)
class Sample(Request[Samples]):
    reply = Samples
    count: int


@dataclass(frozen=True)
class Release(Request[Value]):
    """Gives back the memory of the prepared trial."""
