"""Times the bundled operators on shapes drawn from a seed, beside PyTorch and the copy rate.

Run `python -m benchmarks.operators SEED [GROUP...]` on a GPU. The method is in docs/operators.md.
"""

import argparse
import multiprocessing
import runpy
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import torch
from torch import Tensor

from benchmarks.workloads import GROUPS, Shape, Workload, draw_shapes
from kernelgate import bundled, ops
from kernelgate.environment import Device
from kernelgate.machine import describe_gpu
from kernelgate.precision import pin_float32
from kernelgate.record import Contender
from kernelgate.timing.callables import time_calls
from kernelgate.timing.gpu_lock import gpu_lock
from kernelgate.timing.stopping import StoppingRule
from kernelgate.worker.child.clocks import CudaClock
from kernelgate.worker.child.work import Work, copy_work

_TIE_US, _LARGE_BYTES, _WORST = 1.0, 128 * 10**6, 3
_RIVAL_BELOW = 0.85  # a 16-bit product with a lower ratio is also timed without split-K
_RULE = StoppingRule(precision=0.01, max_s=0.2, samples_per_turn=(2, 6))
_RIVAL = bundled.ROOT / "specs/rivals/cublaslt.py"


@dataclass(frozen=True)
class Measurement:
    shape: Shape
    ours_us: float
    pytorch_us: float | None
    moved_bytes: int
    operations: int

    @property
    def ratio(self) -> float | None:
        if self.pytorch_us is None:
            return None
        return (
            1 if abs(self.pytorch_us - self.ours_us) <= _TIE_US else self.pytorch_us / self.ours_us
        )

    def figures(self, copy_gb_per_s: float, peak_tflops: float) -> dict[str, float]:
        """Returns the ratio, and the share of whichever rate bounds a large input."""
        found = {"of PyTorch": self.ratio} if self.ratio else {}
        copy_us = self.moved_bytes / copy_gb_per_s / 1e3
        arithmetic_us = self.operations / peak_tflops / 1e6
        if self.moved_bytes >= _LARGE_BYTES:
            bound = "of the copy rate" if copy_us >= arithmetic_us else "of the float32 peak"
            found[bound] = max(copy_us, arithmetic_us) / self.ours_us
        return found

    def __str__(self) -> str:
        beside = f" against {self.pytorch_us:.1f}" if self.pytorch_us else ""
        return f"{self.shape}: {self.ours_us:.1f} µs{beside}"


def measure(shape: Shape, device: Device = "cuda") -> Measurement:
    work = shape.workload(device)
    if not _is_plausible(work, shape.dtype):
        raise ArithmeticError(f"{shape.group} gave a wrong result for {shape}")
    calls: dict[Contender, Callable[[], object]] = {"candidate": work.ours}
    if work.pytorch:
        calls["eager"] = work.pytorch
    ours, *others = (timing.median_us for timing in time_calls(calls, device, _RULE).timings)
    assert ours is not None
    return Measurement(
        shape, ours, others[0] if others else None, work.moved_bytes, work.operations
    )


def _is_plausible(work: Workload, dtype: torch.dtype) -> bool:
    """Keeps a broken kernel's time out of the table. The specs make the strict checks."""
    result = work.ours()
    if work.pytorch is None:
        return bool(result.isfinite().all())
    expected, allowed = work.pytorch(), 1e-3 if dtype == torch.float32 else 2e-2
    error, size = (
        torch.linalg.vector_norm(one, dtype=torch.float32) for one in (result - expected, expected)
    )
    return bool(error <= allowed * size)


def summary(
    found: Sequence[Measurement], copy_gb_per_s: float, peak_tflops: float
) -> Iterator[str]:
    """Yields each figure's geometric mean, and its worst shapes."""
    by_name: dict[str, list[tuple[float, str]]] = {}
    for one in found:
        for name, value in one.figures(copy_gb_per_s, peak_tflops).items():
            by_name.setdefault(name, []).append((value, str(one)))
    for name, rows in by_name.items():
        mean = statistics.geometric_mean(value for value, _ in rows)
        yield f"  {mean:.2f} {name}, over {len(rows)} of {len(found)} shapes. The worst:"
        yield from (f"    {value:.2f}  {text}" for value, text in sorted(rows)[:_WORST])


def _without_split_k(shapes: Sequence[Shape]) -> list[Measurement]:
    """Needs a new process, because cuBLAS reads the rival's settings once."""
    runpy.run_path(str(_RIVAL))
    return [measure(shape) for shape in shapes]


def _copy_rate_gb_per_s() -> float:
    clock, work = CudaClock(), copy_work("cuda")
    clock.warm(work)
    return work.moved_bytes / statistics.median(clock.sample(work, 20)) / 1e3


def _host_us(clock: CudaClock, call: Callable[[], Tensor], in_mode: bool) -> float:
    with ops.set_batch_invariant_mode(in_mode):
        call()  # it may build the kernel
        return clock.warm(Work(lambda: call, moved_bytes=0), again=True)


def _host_times() -> Iterator[str]:
    x = torch.randn(64, 64, dtype=torch.bfloat16, device="cuda")
    clock, bias, batch = CudaClock(), x[0], torch.stack([x, x])
    calls: dict[str, Callable[[], Tensor]] = {
        "mm": lambda: torch.mm(x, x),
        "bmm": lambda: torch.bmm(batch, batch),
        "addmm": lambda: torch.addmm(bias, x, x),
        "softmax": lambda: x.softmax(1),
        "log_softmax": lambda: x.log_softmax(1),
        "mean": lambda: x.mean(1),
        "sum": lambda: x.sum(1),
        "layer_norm": lambda: torch.layer_norm(x, [64], bias, bias),
        "rms_norm": lambda: torch.rms_norm(x, [64], bias),
    }
    for name, call in calls.items():
        # Many short turns, since the speed of a shared host drifts by more than the difference.
        turns = [[_host_us(clock, call, on) for on in (True, False)] for _ in range(11)]
        ours, pytorch = map(statistics.median, zip(*turns, strict=True))
        yield f"  {name}: {ours:.1f} µs against {pytorch:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}, and host")
    parser.add_argument("-v", action="store_true", help="print each shape's time")
    options = parser.parse_args()
    names = options.groups or [*GROUPS, "host"]
    if unknown := set(names) - {*GROUPS, "host"}:
        parser.error(f"there is no group {min(unknown)}; see --help")
    if not torch.cuda.is_available():
        sys.exit("not run: it needs a GPU")
    pin_float32()
    torch.manual_seed(options.seed)
    with gpu_lock("cuda"):
        gpu, copy_rate, slow = describe_gpu(), _copy_rate_gb_per_s(), list[Shape]()
        print(f"{gpu.name}, PyTorch {torch.__version__}, copy rate {copy_rate:.0f} GB/s")
        for name in (name for name in names if name in GROUPS):
            print(f"{name} ({GROUPS[name].axes})", flush=True)
            found = [measure(shape) for shape in draw_shapes(name, options.seed)]
            every = [f"  {one}" for one in found if options.v]
            print(*every, *summary(found, copy_rate, gpu.peak_float32_tflops), sep="\n")
            if name.startswith("matmul") and name != "matmul_to_float32":
                slow += [one.shape for one in found if one.ratio and one.ratio < _RIVAL_BELOW]
        if "host" in names:
            print("host time of a routed call", *_host_times(), sep="\n")
        if slow:
            print(f"16-bit products below {_RIVAL_BELOW}, of cuBLASLt without split-K", flush=True)
            torch.cuda.empty_cache()
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                for one in process.submit(_without_split_k, slow).result():
                    print(f"    {one.ratio:.2f}  {one.shape.group} {one}")


if __name__ == "__main__":
    main()
