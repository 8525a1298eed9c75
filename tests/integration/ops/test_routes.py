"""How the mode hands its routes to C++. What they compute is tested under gpu/."""

import os
import re
import subprocess
import sys

import pytest
import torch
from torch._subclasses import FakeTensorMode

from kernelgate import ops

aten = torch.ops.aten
X = torch.ones(4, 4)
CALLS = {
    aten.mm.default: lambda x: (x, x),
    aten.bmm.default: lambda x: (x[None], x[None]),
    aten._softmax.default: lambda x: (x, -1, False),
    aten._log_softmax.default: lambda x: (x, 0, False),
    aten.mean.dim: lambda x: (x, [0, -1], True),
}
# In other dtypes, these stay PyTorch's.
SHARED = {
    aten.sum.dim_IntList: lambda x: (x, [-1], True),
    aten.native_layer_norm.default: lambda x: (x, [4], x[0], None, 1e-3),
    aten._fused_rms_norm.default: lambda x: (x, [4, 4], None, None),
}


def as_if_on_cuda(op, *args, **kwargs):
    """Runs the operator's CUDA kernel on CPU tensors, which ours refuse after all else."""
    return op.redispatch(torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA), *args, **kwargs)


def cuda_kernels(op):
    return re.findall(r"^CUDA.*", torch._C._dispatch_dump(op.name()), re.M)


def is_in_cxx(op):
    return "kernelgate/routes.h" in cuda_kernels(op)[0]


@pytest.mark.parametrize("op", CALLS | SHARED, ids=str)
def test_after_its_first_call_a_route_is_in_cxx_until_the_mode_ends(op):
    before = cuda_kernels(op)
    with ops.set_batch_invariant_mode():
        for _ in range(2):
            with pytest.raises(RuntimeError, match="must be on a CUDA device"):
                as_if_on_cuda(op, *(CALLS | SHARED)[op](X))
            assert is_in_cxx(op)
        with ops.set_batch_invariant_mode(False):
            assert cuda_kernels(op) == before
        assert is_in_cxx(op)
    assert cuda_kernels(op) == before
    with FakeTensorMode(), ops.set_batch_invariant_mode():
        assert is_in_cxx(op)
    assert cuda_kernels(op) == before


@pytest.mark.parametrize("op", CALLS, ids=str)
def test_float64_is_refused_with_a_workaround(op):
    refused = pytest.raises(RuntimeError, match=r"float64.*set_batch_invariant_mode\(False\)")
    with ops.set_batch_invariant_mode(), refused:
        as_if_on_cuda(op, *CALLS[op](X.double()))


@pytest.mark.skipif(bool(torch.version.cuda), reason="PyTorch's own kernel needs a GPU here")
@pytest.mark.parametrize("op", SHARED, ids=str)
def test_float64_gets_pytorchs_own_kernel(op):
    args = SHARED[op](torch.randn(4, 4, dtype=torch.float64))
    with ops.set_batch_invariant_mode():
        got = [as_if_on_cuda(op, *args) for _ in range(2)]
    torch.testing.assert_close(got, [op(*args)] * 2)


@pytest.mark.parametrize(
    ("op", "args", "error", "cause"),
    [
        (aten.mm.default, (X[None], X[None]), RuntimeError, r"a must have shape \(any, any\)"),
        (aten.bmm.default, (X, X), RuntimeError, r"a must have shape \(any, any, any\)"),
        (aten.addmm.default, (X[0], X, X[:2]), RuntimeError, "b must have shape"),
        (aten._softmax.default, (X, 2, False), IndexError, "dim 2 is out of range"),
        (aten.mean.dim, (X, [-3]), IndexError, "dim -3 is out of range"),
        (aten.mean.dim, (X, [1, -1]), RuntimeError, "twice"),
        (aten.sum.dim_IntList, (X.long(), [2]), IndexError, "sum: dim 2 is out of range"),
        (aten._fused_rms_norm.default, (X.double(), [5], None, None), RuntimeError, "end in"),
        (aten.native_layer_norm.default, (X, [4], X, None, 1.0), RuntimeError, "weight must"),
    ],
)
def test_a_route_names_what_is_wrong(op, args, error, cause):
    with ops.set_batch_invariant_mode():
        for _ in range(2):  # the first call may come through Python
            with pytest.raises(error, match=cause):
                as_if_on_cuda(op, *args)


def test_entering_the_mode_builds_nothing_and_warns_of_nothing(tmp_path):
    script = """
import torch
from kernelgate import ops
with ops.set_batch_invariant_mode():
    print(torch.ones(2, 2).mm(torch.ones(2, 2)).mean().item())
"""
    env = os.environ | {"KERNELGATE_CACHE": str(tmp_path), "PATH": ""}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert (done.stdout, done.stderr, list(tmp_path.iterdir())) == ("2.0\n", "", [])


def test_topk_gives_ties_to_the_lowest_index():
    scores = torch.tensor([[1.0, 2, 2, 0, 2], [3, 3, 3, 3, 3]])
    with ops.set_batch_invariant_mode():
        values, indices = as_if_on_cuda(aten.topk.default, scores, 2)
        smallest = as_if_on_cuda(aten.topk.default, scores.T, 3, 0, False)[1]
    assert (values.tolist(), indices.tolist()) == ([[2, 2], [3, 3]], [[1, 2], [0, 1]])
    assert smallest.T.tolist() == [[3, 0, 1], [0, 1, 2]]
