"""Far larger sizes and wide strides find real Triton faults, and spare the rest."""

import pytest

import kernelgate

SPEC = """\
version: 1
reference: ops.py:reference
candidate: ops.py:kernel
inputs:
  x: {shape: [rows, cols], normal: {}}
jitter: {rows: 0.25, cols: 0.25}
cases:
  small: {sizes: {rows: 16, cols: 100}}
"""
OPS = """\
import torch, triton, triton.language as tl

def reference(x):
    return x - x.mean(-1, keepdim=True)

{decorator}
@triton.jit(do_not_specialize=["stride", "cols"])
def centre(x, y, stride, cols, BLOCK: tl.constexpr):
    row, at = tl.program_id({axis}).to({index}), tl.arange(0, BLOCK)
    values = tl.load(x + row * stride + at, at < cols, 0).to(tl.float32)
    tl.store(y + row * cols + at, values - tl.sum(values, 0) / cols, at < cols)

def kernel(x):
    x = x if x.stride(1) == 1 else x.contiguous()
    y, cols = x.new_empty(x.shape), x.size(1)
    {before}
    centre[(1,) * {axis} + (len(x),)](x, y, x.stride(0), cols, BLOCK={block})
    return y
"""
RIGHT = {"decorator": "", "axis": 0, "index": "tl.int64", "before": ""}
RIGHT["block"] = "max(triton.next_power_of_2(cols), 128)"
TUNED = '@triton.autotune([triton.Config({}, num_warps=n) for n in (2, 4)], key=["BLOCK"])'


@pytest.mark.parametrize(
    ("change", "trial", "codes"),
    [
        ({}, "wide_strides", set()),
        ({"decorator": TUNED}, "long_cols", set()),
        ({"decorator": TUNED}, "large_cols", set()),
        ({"before": "x.new_empty(len(x), len(x) // 8)"}, "large_rows", set()),
        ({"index": "tl.int32"}, "wide_strides", {"wide_strides"}),
        ({"axis": 1}, "large_rows", {"large_sizes"}),
        ({"before": "x = x * (min(x.shape) < 1000)"}, "large", {"large_sizes"}),
    ],
    ids=["right", "tuned", "long_tile", "quadratic", "int32_offset", "grid_limit", "both_large"],
)
def test_only_a_fault_gives_a_warning(tmp_path, request, change, trial, codes):
    pytest.importorskip("triton")
    (tmp_path / "spec.yaml").write_text(SPEC)
    (tmp_path / "ops.py").write_text(OPS.format(**RIGHT | change))
    record = kernelgate.check(tmp_path / "spec.yaml", trial=trial, seed=1, device="cuda")
    assert (record.status, {one.code for one in record.findings}) == ("passed", codes)
    probe = record.results[0].cases[0].probes[0]
    assert (probe.status == "not_run") == (request.node.callspec.id in ("long_tile", "quadratic"))
