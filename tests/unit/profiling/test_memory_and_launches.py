"""`compare` measures memory and launches as the profiler does. A stub stands for the GPU worker."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from workbench import write_spec

from kernelgate.compare.comparison import ComparisonBuilder
from kernelgate.errors import MachineError
from kernelgate.figures import Launches, Memory
from kernelgate.record import Result
from kernelgate.regression.comparison import RevisionComparison
from kernelgate.spec.suite import load_problem
from kernelgate.worker.protocol import MeasuredMemory, Traced


def traced(count):
    return Traced(launches=Launches(count=count, kernels=(), copies=(), host_syncs=0))


def pipeline(memory_bytes, trace_reply):
    memory = Memory(peak_bytes=memory_bytes, allocator_bytes=memory_bytes, outside_bytes=0)
    replies = [MeasuredMemory(memory=memory, missing=[]), trace_reply]
    worker = Mock(builds=(), call=Mock(side_effect=replies))
    return SimpleNamespace(
        pool=SimpleNamespace(device="cuda", extra_worker=lambda: worker),
        result=lambda: Result(spec="scale", candidate="model.py", device="cuda"),
    )


@pytest.mark.parametrize(
    ("trace_reply", "regressions", "warnings"),
    [
        (traced(2), ["memory", "launches"], []),
        (Traced(launches=None), ["memory"], ["not_compared"]),
        (MachineError("no CUPTI"), ["memory"], ["not_compared"]),
    ],
)
def test_memory_is_compared_whether_or_not_launches_can_be_traced(
    tmp_path, trace_reply, regressions, warnings
):
    write_spec(tmp_path)
    case, builder = load_problem(tmp_path / "scale.yaml").cases["small"], ComparisonBuilder()
    base, head = pipeline(100, traced(1)), pipeline(200, trace_reply)
    comparison = RevisionComparison(base, head, builder, None, None, False, ["small"])
    comparison.benchmarks = {"scale-small": (case, "forward")}
    comparison.compare_costs()
    assert [one.figure for one in builder.regressions] == regressions
    assert [one.code for one in builder.remarks] == warnings
