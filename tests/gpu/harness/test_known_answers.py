"""The figures of a record, for kernels whose counts are known. benchmarks/ has the known times."""

import os
import shutil
from contextlib import closing

import pytest
from workbench import model, write_spec

from kernelgate.pipeline.stages import Pipeline
from kernelgate.settings import make_settings
from kernelgate.spec.suite import load_problem

needs_nsight = pytest.mark.skipif(not shutil.which("ncu"), reason="Nsight Compute is not installed")

GIB, MIB = 1 << 30, 1 << 20
SPEC = """\
version: 1
reference: scale.py
candidate: candidate.py
init: {{dim: dim}}
inputs:
  x: {{shape: [batch, dim], dtype: {dtype}, normal: {{}}}}
trials: 1
domain: {{any_stream: false, scales: {{x: []}}}}
tolerance: {{allow_reference_error: true}}
baselines: [eager]
cases:
  small: {{sizes: {{batch: {batch}, dim: {dim}}}}}
"""
PAST_THE_ALLOCATOR = f"""\
driver, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64()
assert not driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t({64 * MIB}))
assert not driver.cuMemFree_v2(address)
"""


def profiled(folder, candidate, reference, batch, dim, dtype="float32", more="", way="forward"):
    spec = SPEC.format(batch=batch, dim=dim, dtype=dtype) + more
    sources = model(reference, "", "Model"), model(candidate, "", top="import ctypes")
    problem = load_problem(write_spec(folder, spec, *sources))
    with closing(Pipeline(problem, None, make_settings("cuda", 7, None, None))) as pipeline:
        measured = pipeline.measure(problem.cases["small"], way)
        assert measured.status == "passed", measured.findings
        (benchmark,) = pipeline.profile()
    return benchmark


@needs_nsight
def test_a_copy_of_1_gib_moves_2_gib_as_a_kernel_or_as_a_memcpy(tmp_path):
    benchmark = profiled(tmp_path, "return x * 1", "return x.clone()", 1 << 14, 1 << 14)
    for profile, launches in zip(benchmark.profiles, (1, 0), strict=True):
        assert (profile.roofline.source, profile.roofline.bound) == ("counters", "memory")
        assert profile.roofline.bytes == pytest.approx(2 * GIB, rel=0.05)
        assert (profile.launches.count, profile.memory.peak_bytes) == (launches, 2 * GIB)


@needs_nsight
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_matmul_does_2mnk_operations(tmp_path, dtype):
    forward = "return x @ x[:2048]"
    roofline = profiled(tmp_path, forward, forward, 4096, 2048, dtype).profiles[0].roofline
    assert roofline.operations == pytest.approx(2 * 4096 * 2048 * 2048, rel=0.02)
    assert roofline.bound == "compute"


def test_launches_copies_waits_and_memory_are_counted_exactly(tmp_path):
    candidate = PAST_THE_ALLOCATOR + "y = (-(-x)).clone() * 2\ny[0, 0].item()\nreturn y"
    benchmark = profiled(tmp_path, candidate, "return x * 2", 1024, 1024)
    own, theirs = benchmark.profiles
    assert (own.launches.count, theirs.launches.count, benchmark.ratios.fusion) == (3, 1, 1 / 3)
    assert sorted(kernel.count for kernel in own.launches.kernels) == [1, 2]
    assert {c.kind: c.bytes for c in own.launches.copies} == {"DtoD": 4 * MIB, "DtoH": 4}
    assert (own.launches.host_syncs, theirs.launches.host_syncs) == (1, 0)
    assert (own.memory.allocator_bytes, own.memory.outside_bytes) == (12 * MIB, 64 * MIB)
    assert (theirs.memory.peak_bytes, theirs.memory.outside_bytes) == (8 * MIB, 0)


@needs_nsight
def test_a_backward_pass_is_counted_without_its_forward_pass(tmp_path):
    more, forward = "properties: {differentiable: [x]}\n", "return x.exp()"
    own = profiled(tmp_path, forward, forward, 256, 256, more=more, way="backward").profiles[0]
    assert (own.launches.count, own.roofline.operations) == (1, pytest.approx(256 * 256, rel=0.02))


def test_counters_that_are_not_permitted_leave_the_rest_of_the_record(tmp_path, monkeypatch):
    said = "==ERROR== ERR_NVGPUCTRPERM - The user does not have permission"
    (tool := tmp_path / "ncu").write_text(
        f'#!/bin/sh\nfor a; do case $a in --log-file=*) echo "{said}" > "${{a#*=}}";; esac; done\n'
    )
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    more = "work: {bytes: 2 * batch * dim * itemsize, operations: batch * dim}\n"
    own = profiled(tmp_path, "return x * 2", "return x * 2", 64, 64, more=more).profiles[0]
    (lack,) = (one for one in own.missing if one.figure == "speed_of_light")
    assert (own.speed_of_light, "RestrictProfilingToAdminUsers" in lack.remedy) == (None, True)
    assert (own.roofline.source, own.roofline.bytes, own.launches.count) == ("spec", 32768, 1)
