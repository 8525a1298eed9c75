"""Profile figures computed from profiler output. The files in data/profile are from an H200."""

import json
import random
import re
from contextlib import closing
from dataclasses import replace
from unittest.mock import Mock

import pytest
from paths import DATA

from kernelgate.build.built import Build
from kernelgate.build.diagnostics import KernelResources
from kernelgate.figures import Copies, UnavailableError
from kernelgate.problem.definition import Trial
from kernelgate.problem.work import WorkCounts
from kernelgate.profiling import counters, nsight, roofline
from kernelgate.profiling.builder import COUNTER_FIGURES, ProfileBuilder, Timed
from kernelgate.profiling.energy import Step, energy_of
from kernelgate.profiling.nsight_run import NsightRun
from kernelgate.profiling.spills import with_spills
from kernelgate.record import Record
from kernelgate.timing.gpu_state import Reading, gpu_state
from kernelgate.timing.speedup import speedup
from kernelgate.worker.child.trace import read_trace

RECORD = Record.model_validate_json((DATA / "h200_eval_record.json").read_text())
H200 = RECORD.environment.gpu
NVML = json.loads((DATA / "profile/nvml.json").read_text())
TRACE = json.loads((DATA / "profile/trace.json").read_text())
DIRICHLET = (DATA / "profile/dirichlet.csv").read_text()
GIB = 1 << 30


def counted(report):
    return [nsight.counters_of(row) for row in nsight.read_report(report)[0]]


def known(name):
    """`neg` of 1 GiB, or `fp32` or `bf16`, which are products of two 4096 x 4096 matrices."""
    report = (DATA / "profile/known_answers.csv").read_text()
    return counted(report.replace(f":kernelgate-{name}:", ":kernelgate 0:"))


def test_a_pass_over_1_gib_moves_2_gib_and_is_bound_by_memory():
    roof = roofline.from_counters(H200, 503, "float32", known("neg"), [])
    assert (roof.bytes, roof.bound) == (pytest.approx(2 * GIB, rel=0.05), "memory")
    light = counters.speed_of_light(known("neg"))
    assert roof.share_of_roof == pytest.approx(light.memory_share, abs=0.01)


@pytest.mark.parametrize(("name", "peak_tflops"), [("fp32", 66.9), ("bf16", 1070.5)])
def test_a_matmul_does_2mnk_operations_under_the_roof_of_its_own_units(name, peak_tflops):
    roof = roofline.from_counters(H200, 3000, "float32", known(name), [])
    assert (roof.operations, roof.bound) == (pytest.approx(2 * 4096**3, rel=0.02), "compute")
    assert roof.peak_tflops == pytest.approx(peak_tflops, abs=0.1)


def test_16_bit_instructions_count_only_in_a_16_bit_call():
    (launch,) = known("fp32")
    assert counters.operations(launch, "float32").keys() == {"float32"}
    assert counters.operations(launch, "float16")["float16"] == 4 * 131_072


def test_copies_add_the_traffic_that_nsight_does_not_see():
    copies = [Copies(kind=kind, count=1, bytes=GIB, total_us=500) for kind in ("DtoD", "set")]
    assert roofline.from_counters(H200, 1000, "float32", [], copies).bytes == 3 * GIB


def test_the_peaks_are_those_of_the_gpu_in_use():
    pcie = replace(H200, sm_count=114, max_sm_clock_mhz=1755, peak_memory_gb_per_s=2039)
    assert roofline.peak_tflops(pcie)["tensor_bf16"] == pytest.approx(819.5, abs=0.1)
    shares = [
        roofline.from_counts(g, 2000, "float32", WorkCounts(), 2 * GIB).share_of_roof
        for g in (pcie, H200)
    ]
    assert shares == pytest.approx([0.527, 0.218], abs=0.01)
    with pytest.raises(UnavailableError, match="tensor_bf16 on sm_120"):
        roofline.from_counters(
            replace(H200, architecture="sm_120"), 200, "float32", known("bf16"), []
        )


def test_launches_are_weighted_by_their_time_cycles_or_accesses():
    both = [*known("neg"), *known("fp32")]
    assert counters.speed_of_light(both).compute_share == pytest.approx(
        (0.0645 * 503_328 + 0.8676 * 2_683_168) / (503_328 + 2_683_168)
    )
    assert counters.hit_rates(both).l2_share == (54_189_614 + 97_622_087) / 246_356_013
    occupancy = counters.occupancy(both)
    assert occupancy.achieved_share == pytest.approx(0.2427, abs=1e-4)
    assert (occupancy.limiter, occupancy.blocks) == ("registers", 512)


def test_the_five_longest_stalls_come_with_their_meanings():
    stalls = counters.stalls(counted(DIRICHLET))
    assert [stall.reason for stall in stalls[:2]] == ["wait", "long_scoreboard"]
    assert (len(stalls), round(stalls[0].share, 2)) == (5, 0.36)
    reasons = set(re.findall(r"issue_stalled_(\w+)\.sum", DIRICHLET)) - {"selected"}
    for reason in reasons:
        (stall,) = counters.stalls([{f"smsp__warps_issue_stalled_{reason}.sum": 1}])
        assert "manual" not in stall.meaning


@pytest.mark.parametrize(
    ("report", "reason", "remedy"),
    [
        ("==ERROR== ERR_NVGPUCTRPERM - no permission", "ERR_NVGPUCTRPERM", "RestrictProfiling"),
        ("==ERROR== Failed to initialize the profiler\n", "Failed to initialize", "Try `ncu`"),
        (DIRICHLET.rstrip() + ',"1"', "too many cells", "Try `ncu`"),
        (DIRICHLET[:-900], "too few cells", "Try `ncu`"),
    ],
    ids=["not permitted", "failed", "a cell more", "cut short"],
)
def test_a_report_that_is_not_whole_gives_a_reason_and_no_figure(report, reason, remedy):
    with pytest.raises(UnavailableError, match=reason) as raised:
        counted(report)
    assert remedy in raised.value.remedy


@pytest.mark.parametrize("cell", ["n/a", "1.2.3", None], ids=["n/a", "no number", "no column"])
@pytest.mark.parametrize(
    ("metric", "figure"),
    [
        (nsight.TRAFFIC, "roofline"),
        (nsight.COMPUTE, "speed_of_light"),
        (nsight.THEORETICAL, "occupancy"),
        (nsight.HITS.format("lts"), "hit_rates"),
        ("smsp__warps_issue_stalled_wait.sum", "stalls"),
    ],
)
def test_a_missing_counter_costs_only_the_figure_that_needs_it(monkeypatch, metric, figure, cell):
    monkeypatch.setattr(nsight, "command", lambda log: ["ncu"])
    rows = [{**row, metric: cell} for row in nsight.read_report(DIRICHLET)[0]]
    rows = [{name: text for name, text in row.items() if text is not None} for row in rows]
    timed = Timed(RECORD.results[0].benchmarks[0], Trial("default", 0, 0), WorkCounts())
    builder = ProfileBuilder(timed, "candidate")
    with closing(NsightRun(Mock(), "candidate")) as run:
        run._add_figures(builder, rows, H200)
    # Each GPU has its own reasons for a stall, so an absent one is not missing.
    lost = {figure} if cell or figure != "stalls" else set()
    assert {one.figure for one in builder.profile.missing if metric in one.reason} == lost
    assert {
        one for one in (*COUNTER_FIGURES, "roofline") if not getattr(builder.profile, one)
    } == lost


def test_the_counters_that_other_architectures_add_are_counted_once():
    """The names are from `ncu --query-metrics --chip`, for tu102, ad102 and gb100."""
    launch = {
        "sm__ops_path_tensor_src_fp16_bf16_tf32_dst_fp32.sum": 1,
        "sm__ops_path_tensor_src_fp4_fp6_fp8_dst_fp32.sum": 2,
        "sm__ops_path_tensor_src_fp4_fp6_fp8_dst_fp32_realtime.sum": 2,
        "sm__ops_path_tensor_src_int8_sparsity_off.sum": 5,
        "smsp__sass_thread_inst_executed_op_ffma2_pred_on.sum": 10,
        "smsp__warps_issue_stalled_mio_throttle.sum": 7,
        "smsp__warps_issue_stalled_mio_throttle_pipe_mio.sum": 7,
    }
    found = counters.operations(launch, "float32")
    assert found == {"tensor_fp16_bf16_tf32": 1, "tensor_fp4_fp6_fp8": 2, "float32": 40}
    assert [(one.reason, one.share) for one in counters.stalls([launch])] == [("mio_throttle", 1)]


def test_a_kernel_under_one_of_pytorchs_native_operators_is_not_custom():
    events = json.loads(json.dumps(TRACE).replace('"aten::neg"', '"_native::neg_triton_0"'))
    assert events != TRACE
    assert read_trace(events) == read_trace(TRACE)


def test_a_trace_gives_the_calls_own_launches_copies_and_waits():
    """The trace is of `((-(-x)).clone() * 2).sum().item()` on 4 MiB, and a spinning kernel."""
    traced = read_trace(TRACE)
    launches = traced.launches
    assert (launches.count, len(launches.kernels), launches.host_syncs) == (5, 4, 1)
    assert {one.kind: one.bytes for one in launches.copies} == {
        "DtoD": 1 << 22,
        "set": 4,
        "DtoH": 4,
    }
    assert ["spin_kernel" in k.name for k in traced.launches.kernels if k.custom] == [True]
    assert read_trace([event for event in TRACE if event.get("cat") != "kernel"]).launches is None


def test_a_kernel_gets_the_spills_of_its_build_and_a_librarys_gets_none():
    launches = read_trace(TRACE).launches
    spin = next(kernel for kernel in launches.kernels if "spin" in kernel.name)
    built = [KernelResources(f"at::cuda::{n}", spin.registers, 0, 24) for n in ("spin_kernel", "s")]
    joined = with_spills(launches, [Build("b", "k", True, True, 0, tuple(built))])
    assert {k.name: k.spill_bytes for k in joined.kernels if k.spill_bytes is not None} == {
        spin.name: 24
    }


def test_the_energy_of_a_real_window():
    run = NVML["energy"][1]
    steps = {side: [Step(**step) for step in run[side]] for side in ("before", "after")}
    energy = energy_of(**run | steps)
    assert (round(energy.idle_power_w), round(energy.per_call_j * 1e3, 1)) == (120, 5.0)


@pytest.mark.parametrize("period_us", [40, 100, 400])
def test_energy_does_not_depend_on_the_hosts_speed_or_on_when_a_step_is_seen(period_us):
    """A call takes 40 µs at 200 W, on a GPU that idles at 120 W."""
    source, calls = random.Random(period_us), 10**6 // period_us

    def steps(first, extra_j):
        return [
            Step(n / 10 + source.uniform(0, 0.004), 12 * n + extra_j)
            for n in range(first, first + 4)
        ]

    energy = energy_of(steps(0, 0), steps(15, calls * 40e-6 * 80), calls, 1, 40)
    assert (energy.per_call_j, energy.mean_power_w) == pytest.approx((8e-3, 200), rel=0.03)


@pytest.mark.parametrize(
    ("change", "own", "reasons", "others"),
    [
        ({}, NVML["own"], (), 0),
        ({"reason_bits": 0x1 | 0x2}, NVML["own"], (), 0),
        ({"reason_bits": 0x40}, NVML["own"], ("hardware_thermal",), 0),
        ({"throttled_ns": {"power": 4 * 10**9}}, NVML["own"], ("power",), 0),
        ({"pids": [*NVML["own"][1:], 7]}, NVML["own"], (), 1),
        ({}, [1, 2, 3], (), 0),
        ({}, [1, 2], (), 1),
    ],
    ids=["quiet", "idle", "hot", "between readings", "shared", "container", "shared container"],
)
def test_throttling_and_other_processes_are_seen(change, own, reasons, others):
    readings = [Reading(**reading) for reading in NVML["readings"]]
    state = gpu_state([*readings[:-1], replace(readings[-1], **change)], own)
    assert (state.throttle_reasons, state.other_processes) == (reasons, others)
    assert (state.lowest_sm_clock_mhz, state.memory_clock_mhz) == (1980, 3201)


def test_a_speedups_interval_holds_the_truth_when_a_turns_samples_move_together():
    source, held = random.Random(0), 0

    def turns(time_us):
        levels = [time_us * source.gauss(1, 0.02) for _ in range(8)]
        return [[level * source.gauss(1, 0.02) for _ in range(20)] for level in levels]

    for _ in range(400):
        found = speedup("eager", turns(300), turns(100))
        held += found.low <= 3 <= found.high
    assert 0.92 <= held / 400 <= 0.99
