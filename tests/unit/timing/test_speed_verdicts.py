"""Verdicts on speed: required speed-ups, hardware limits, and the summary of a profile."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from paths import DATA
from workbench import SPEC, write_spec

from kernelgate.errors import InputError
from kernelgate.problem.definition import Case, Trial
from kernelgate.problem.model_runner import ModelRunner
from kernelgate.problem.work import WorkCounts
from kernelgate.profiling.builder import Timed
from kernelgate.profiling.profiler import Profiler
from kernelgate.profiling.summary import summarise
from kernelgate.record import Record, Timing, VerdictError
from kernelgate.report.profile import first_line, profile_tables
from kernelgate.spec.suite import load_problem
from kernelgate.timing.limits import judge_times
from kernelgate.worker.child.work import forward_work

RECORD = Record.model_validate_json((DATA / "h200_eval_record.json").read_text())
H200, (BENCHMARK,) = RECORD.environment.gpu, RECORD.results[0].benchmarks
GIB = 1 << 30


def changed(value, **fields):
    return value.model_copy(update=fields)


def judged(own_us, reference_us, work=None, **fields):
    times = {"candidate": own_us, "eager": reference_us}
    timings = [Timing(contender=name, median_us=time) for name, time in times.items()]
    case = Case("default", work=work or WorkCounts())
    try:
        verdict = judge_times(changed(BENCHMARK, timings=timings, **fields), case, H200)
    except VerdictError as error:
        verdict = error.verdict
    return verdict.status, [finding.code for finding in verdict.findings]


def test_a_slow_kernels_record_begins_with_that_and_ends_with_the_reason():
    lines = profile_tables(RECORD)
    assert first_line(RECORD) == "correct, but 3.86x slower than its reference"
    assert lines[-1].endswith(
        "too little parallel work: its longest launch has 2 blocks for 132 SMs."
    )
    rows = {line[:24].strip(): line[24:].split() for line in lines}
    assert (rows["kernel launches"], rows["energy mJ"][0]) == (["4", "13", "3.25"], "15.67")


@pytest.mark.parametrize(
    ("time_us", "figure", "fields", "words"),
    [
        (400, "launches", {}, "the host, which waits"),
        (400, "launches", {"host_syncs": 0}, "the cost of launching"),
        (149, "roofline", {"share_of_roof": 0.9, "bytes": 596_000_000}, "moves 4000 of 4"),
        (149, "roofline", {"share_of_roof": 0.9, "bound": "compute"}, "arithmetic"),
        (149, "speed_of_light", {"compute_share": 0.8}, "SMs are 80% busy"),
        (149, "speed_of_light", {"memory_share": 0.8}, "caches or shared memory"),
        (149, "occupancy", {"blocks": 1000}, "36% of their time in wait"),
    ],
)
def test_the_sentence_names_what_bounds_the_kernel(time_us, figure, fields, words):
    own = BENCHMARK.profiles[0]
    profile = changed(own, **{figure: changed(getattr(own, figure), **fields)})
    assert words in summarise(profile, time_us, H200.sm_count)


@pytest.mark.parametrize(
    ("own_us", "reference_us", "work", "fields", "expected"),
    [
        (250, 500, None, {"written_bytes": GIB}, ("passed", [])),
        (150, 500, None, {"written_bytes": GIB}, ("rejected", ["impossible_time"])),
        (3, 5, None, {"written_bytes": 40 << 20}, ("passed", [])),
        (150, 500, None, {"moved_bytes": 2 * GIB}, ("passed", ["impossible_time"])),
        (9, 10, None, {"moved_bytes": 2 * GIB}, ("passed", [])),
        (150, 500, WorkCounts(bytes=2 * GIB), {}, ("rejected", ["impossible_time"])),
        (40, 200, WorkCounts(operations=2 * 4096**3), {}, ("rejected", ["impossible_time"])),
        (150, 160, WorkCounts(bytes=2 * GIB), {}, ("passed", ["wrong_work"])),
        (
            9,
            300,
            WorkCounts(bytes=2 * GIB),
            {"written_bytes": GIB},
            ("rejected", ["impossible_time"]),
        ),
    ],
    ids=[
        "fast",
        "unwritten",
        "cached",
        "unread",
        "a lookup",
        "bytes",
        "operations",
        "miscounted",
        "both",
    ],
)
def test_a_time_below_the_gpus_physical_limit_is_a_finding(
    own_us, reference_us, work, fields, expected
):
    assert judged(own_us, reference_us, work, **fields) == expected


def test_a_disturbed_timing_is_a_warning_and_a_floor_fails_only_below_the_whole_interval():
    card = changed(BENCHMARK.card, other_processes=1)
    assert judged(9, 9, card=card, disturbed=True) == ("passed", ["disturbed"])
    case, found = Case("default"), BENCHMARK.speedup("eager")
    for floor, status in [(found.high, "passed"), (found.high * 1.001, "rejected")]:
        floored = replace(case, min_speedup={"eager": floor})
        assert judge_times(BENCHMARK, floored, H200).status == status


def test_work_is_counted_from_each_cases_sizes_and_dtype(tmp_path):
    more = "  half: {sizes: {batch: 2, dim: 3}, work: {operations: 1e3}, min_speedup: {}}\n"
    work = "work: {bytes: 2 * batch * dim * itemsize, operations: batch ** 2 // 2}\nmin_speedup: 2"
    spec = SPEC.replace("float32", "bf16") + more + work
    cases = load_problem(write_spec(tmp_path, spec)).cases.values()
    found = [(case.work.bytes, case.work.operations, case.min_speedup) for case in cases]
    assert found == [(1536, 128, {"eager": 2}), (24, 1000, {})]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (
            "work: {bytes: 4 * bacth}",
            "work.bytes: in the case small: unknown size `bacth`; did you",
        ),
        ("work: {bytes: 2 batch}", "must be arithmetic"),
        ("work: {bytes: batch ^ 2}", "must be arithmetic"),
        ("work: {bytes: __import__('os')}", "must be arithmetic"),
        ("work: {bytes: 9 ** 9 ** 9}", "the result is too large"),
        ("work: {bytes: 1 / (batch - 16)}", "it divides by zero"),
        ("work: {bytes: (0 - batch) ** 0.5}", "not a real number"),
        (f"work: {{bytes: {'(' * 300}1{')' * 300}}}", "at most 200 characters"),
        ("min_speedup: {compile: 1}", "`compile` is not among the `baselines`"),
        ("work: {flops: 1}", "use `bytes` or `operations`"),
        ("work: {bytes: 4 * in}", "`in` cannot be a size's name"),
        ("  b: {sizes: {batch: 1, dim: 1}, benchmark: false, min_speedup: 1}", "not timed"),
        ("min_speedup: fast", "min_speedup"),
    ],
)
def test_bad_work_or_a_bad_floor_names_its_line(tmp_path, line, cause):
    with pytest.raises(InputError, match=r"scale\.yaml:14: ") as raised:
        load_problem(write_spec(tmp_path, SPEC + line))
    assert cause in str(raised.value)


def test_an_integer_input_gives_its_own_itemsize(tmp_path):
    spec = SPEC.replace("float32, normal: {mean: 0, std: 1}", "int8, randint: {low: 0, high: 9}")
    problem = load_problem(write_spec(tmp_path, spec + "work: {bytes: itemsize}"))
    assert problem.cases["small"].work.bytes == 1


@pytest.mark.parametrize(
    ("forward", "written"),
    [("x * 2", 16 * 24 * 4), ("x.T", 0), ("kept.copy_(x)", 0), ("x.sum().expand(99)", 4)],
)
def test_only_new_memory_counts_as_written(tmp_path, forward, written):
    problem = load_problem(write_spec(tmp_path))
    (subject := ModelRunner(problem.reference)).prepare(problem.draw(Trial("small", 0, 0), "cpu"))
    with torch.no_grad():
        call = eval(f"lambda x: {forward}", {"kept": torch.empty(16, 24)})
        subject.forward = call
        assert forward_work(subject).written_bytes == written


def test_a_fault_while_profiling_costs_the_figures_and_not_the_record():
    timed = Timed(changed(BENCHMARK, profiles=()), Trial("default", 0, 0), WorkCounts())
    (benchmark,) = Profiler(SimpleNamespace(device="cuda")).profile([timed])
    assert benchmark.timings == BENCHMARK.timings
    assert {"memory", "roofline"} <= {one.figure for one in benchmark.profiles[0].missing}
