"""Profiles one call, and summarises its kernel launches, copies and synchronisations."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.autograd.profiler import profile, record_function

from kernelgate.figures import Copies, KernelLaunches, Launches
from kernelgate.worker.child.clocks import l2_flush
from kernelgate.worker.protocol import Traced

Event = Mapping[str, Any]

_SPAN = "kernelgate call"
# From 2.13, PyTorch runs its Triton and CuTe kernels for `aten` operators inside `_native` ones.
_PYTORCHS = ("aten::", "_native::")
_BLOCKING = ("cudaMemcpy", "cudaMemcpy2D", "cudaMemcpyFromSymbol", "cudaMemcpyToSymbol", "cudaFree")


def trace(call: Callable[[], object]) -> list[Event]:
    """Runs the call under PyTorch's profiler, and returns the trace's events.

    The profiler slows every later launch in this process, so nothing may be timed afterwards.
    """
    flush = l2_flush()
    # Not torch.profiler, which takes seconds to import the compiler.
    with profile(use_device="cuda", use_kineto=True) as seen:
        flush()
        torch.cuda.synchronize()
        with record_function(_SPAN):
            call()
    with tempfile.TemporaryDirectory(prefix="kernelgate-") as folder:
        seen.export_chrome_trace(str(file := Path(folder, "trace.json")))
        return list(json.loads(file.read_text(errors="replace"), strict=False)["traceEvents"])


def run_for_nsight(call: Callable[[], object], label: int) -> None:
    """Runs the call in an NVTX range that covers all threads, since autograd uses its own."""
    torch.cuda.synchronize()
    with torch.cuda.profiler.profile():
        span = torch.cuda.nvtx.range_start(f"kernelgate {label}")
        call()
        torch.cuda.synchronize()
        torch.cuda.nvtx.range_end(span)


def read_trace(events: Sequence[Event]) -> Traced:
    """Summarises the events of the traced call.

    If the trace has no kernel, not even the L2 flush, the profiler cannot see the GPU, and
    `launches` is None.
    """

    def of(*categories: str) -> list[Event]:
        return [event for event in events if event.get("cat") in categories]

    span = next((event for event in of("user_annotation") if event["name"] == _SPAN), None)
    if span is None or not of("kernel"):
        return Traced(launches=None)
    calls, end = of("cuda_runtime", "cuda_driver"), span["ts"] + span["dur"]
    earlier = {call["args"]["correlation"] for call in calls if call["ts"] < span["ts"]}
    kernels, copies = (
        [event for event in found if event["args"]["correlation"] not in earlier]
        for found in (of("kernel"), of("gpu_memcpy", "gpu_memset"))
    )
    during = [call["name"] for call in calls if span["ts"] <= call["ts"] <= end]
    aten = {op["args"]["External id"] for op in of("cpu_op") if op["name"].startswith(_PYTORCHS)}
    by_name = (_kernel(name, same, aten) for name, same in _grouped(kernels, lambda e: e["name"]))
    launches = Launches(
        count=len(kernels),
        kernels=tuple(sorted(by_name, key=lambda kernel: -kernel.total_us)),
        copies=tuple(_copies(kind, same) for kind, same in _grouped(copies, _copy_kind)),
        host_syncs=sum("Synchronize" in name or name in _BLOCKING for name in during),
    )
    return Traced(launches=launches)


def _grouped(
    events: Iterable[Event], key: Callable[[Event], str]
) -> Iterable[tuple[str, list[Event]]]:
    groups = defaultdict(list)
    for event in events:
        groups[key(event)].append(event)
    return groups.items()


def _kernel(name: str, events: Sequence[Event], aten: set[int]) -> KernelLaunches:
    def most(key: str) -> int | None:
        return max((event["args"][key] for event in events if key in event["args"]), default=None)

    return KernelLaunches(
        name=name,
        count=len(events),
        total_us=round(sum(event["dur"] for event in events), 3),
        registers=most("registers per thread"),
        shared_bytes=most("shared memory"),
        custom=any(event["args"].get("External id") not in aten for event in events),
    )


def _copy_kind(event: Event) -> str:
    return "set" if event["cat"] == "gpu_memset" else str(event["name"].split()[1])


def _copies(kind: str, events: Sequence[Event]) -> Copies:
    return Copies(
        kind=kind,
        count=len(events),
        bytes=sum(event["args"]["bytes"] for event in events),
        total_us=round(sum(event["dur"] for event in events), 3),
    )
