"""Times plain Python calls in this process, with the clocks and the turns of any benchmark."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import cast

from kernelgate.environment import Device
from kernelgate.problem.definition import Case
from kernelgate.record import Benchmark, Contender
from kernelgate.timing.gpu_state import GpuMonitor
from kernelgate.timing.interleave import measure_case
from kernelgate.timing.stopping import StoppingRule
from kernelgate.value import Value
from kernelgate.worker.child.clocks import Clock, CpuClock, CudaClock
from kernelgate.worker.child.work import Work
from kernelgate.worker.interface import Worker
from kernelgate.worker.protocol import ReplyT, Request, Sample, Samples, Warm, Warmed


class _CallWorker(Worker):
    """Answers the timing requests for a call whose arguments are already bound."""

    def __init__(self, call: Callable[[], object], device: Device) -> None:
        super().__init__()
        self._work = Work(lambda: call, moved_bytes=0)
        self._clock: Clock = CudaClock() if device == "cuda" else CpuClock()

    def call(self, stage: str, request: Request[ReplyT]) -> ReplyT:
        reply = Value()
        if isinstance(request, Warm):
            host_us = self._clock.warm(self._work)
            reply = Warmed(host_us=host_us, moved_bytes=0, written_bytes=None, dtype="")
        elif isinstance(request, Sample):
            reply = Samples(samples_us=self._clock.sample(self._work, request.count))
        return cast(ReplyT, reply)

    def close(self, patience_s: float = 0) -> None:
        """It holds nothing."""


def time_calls(
    calls: Mapping[Contender, Callable[[], object]],
    device: Device,
    rule: StoppingRule | None = None,
) -> Benchmark:
    """One of the calls is named `candidate`. Their exceptions are passed on."""
    workers = {name: partial(_CallWorker, call, device) for name, call in calls.items()}
    return measure_case(
        Case("call"), "forward", workers, rule or StoppingRule(), GpuMonitor(device)
    )
