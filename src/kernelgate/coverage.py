"""Defines what a worker saw of kernel launches, and the record's part on kernel coverage."""

from typing import Literal

from pydantic import Field

from kernelgate.value import Value

# A compiled CUDA kernel, or one configuration of a kernel under `triton.autotune`.
Kind = Literal["cuda", "triton"]


class Watched(Value):
    """The kernels that one worker knows, each with whether a checked call has launched it.

    CUDA kernels have their mangled names. `libraries` has the keys of the builds that they are in.
    """

    kernels: dict[Kind, dict[str, bool]] = Field(default_factory=dict)
    libraries: tuple[str, ...] = ()
    reason: str | None = None  # why watching failed

    @property
    def launched(self) -> set[str]:
        return {name for own in self.kernels.values() for name in own if own[name]}


class Coverage(Value):
    """Which of the candidate's `total` kernels of one kind no trial launched.

    If launches could not be seen, `not_launched` is null and `reason` says why.
    """

    kind: Kind
    total: int | None
    not_launched: tuple[str, ...] | None
    reason: str | None = None
