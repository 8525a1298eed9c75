"""What the contenders of a benchmark are asked to do."""

from contextlib import nullcontext

from kernelgate.problem.definition import Case, Trial
from kernelgate.timing.gpu_state import GpuMonitor
from kernelgate.timing.interleave import FreshInputs, measure_case
from kernelgate.timing.stopping import StoppingRule
from kernelgate.worker.protocol import Sample, Samples, SaveTimedCalls, Warm, Warmed


class Recorder:
    calls = ()
    paused = nullcontext

    def __init__(self):
        self.requests = []

    def call(self, stage, request):
        if isinstance(request, SaveTimedCalls):
            return self
        self.requests.append(request)
        if isinstance(request, Warm):
            return Warmed(host_us=1, moved_bytes=0, written_bytes=None, dtype="")
        return Samples(samples_us=[5.0] * request.count) if isinstance(request, Sample) else None


def test_a_baseline_does_the_same_work_between_timed_calls_as_the_candidate(tmp_path):
    candidate, baseline = Recorder(), Recorder()
    workers = {"candidate": lambda: candidate, "eager": lambda: baseline}
    fresh = FreshInputs(Trial("case", 0, 1), (), tmp_path / "calls")
    measure_case(Case("case"), "forward", workers, StoppingRule(), GpuMonitor("cpu"), fresh)
    assert len(candidate.requests) > 5
    assert baseline.requests == candidate.requests
