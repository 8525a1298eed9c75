"""What the operators do before they reach a GPU. The rest is under gpu/."""

import subprocess
import sys

import pytest
import torch
from operators import ARGS, PROBABILISTIC
from torch.autograd import forward_ad

from kernelgate import ops

every_operator = pytest.mark.parametrize("name", ARGS)


@every_operator
def test_cpu_tensors_are_refused(name):
    with pytest.raises(RuntimeError, match=f"{name}: the tensors must be on a CUDA device"):
        getattr(ops, name)(*ARGS[name](device="cpu"))


@pytest.mark.parametrize("name", PROBABILISTIC)
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (torch.Tensor.double, "dtype"),
        (lambda t: t[..., :-1], "shape"),
        (lambda t: t[None], "shape"),
    ],
)
def test_a_wrong_dtype_or_shape_of_any_argument_is_refused(name, spoil, cause):
    args = ARGS[name](device="cpu")
    for index, arg in enumerate(args):
        with pytest.raises(RuntimeError, match=f"{name}: .*{cause}"):
            getattr(ops, name)(*args[:index], spoil(arg), *args[index + 1 :])


def test_importance_sampling_refuses_no_samples_and_gradients():
    with pytest.raises(RuntimeError, match="at least one sample"):
        ops.importance_sampling(*ARGS["importance_sampling"](0, device="cpu"))
    samples, *densities = ARGS["importance_sampling"](device="cpu")
    with pytest.raises(RuntimeError, match="no gradient"):
        ops.importance_sampling(samples.requires_grad_(), *densities)


@every_operator
def test_a_forward_mode_tangent_is_refused_and_not_dropped(name):
    first, *others = ARGS[name](device="meta")
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match=r"jvp|no gradient"):
        getattr(ops, name)(forward_ad.make_dual(first, first.clone()), *others)


def test_several_components_need_logits():
    with pytest.raises(RuntimeError, match="need logits"):
        ops.mixture_reparam(*ARGS["mixture_reparam"](device="cpu")[:2])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x: ops.matmul(x, x), r"b must have shape \(5, any\), not \(4, 5\)"),
        (lambda x: ops.matmul(x, x.T.half()), "b must have dtype Float, not Half"),
        (lambda x: ops.matmul(x, x.T, x[0]), r"bias must have shape \(4\)"),
        (lambda x: ops.matmul(x, x.T, x[:, 0].half()), "bias must have dtype"),
        (lambda x: ops.matmul(x, x[0]), "must have the shapes"),
        (lambda x: ops.matmul(x.expand(2, 4, 5), x.T.expand(3, 5, 4)), "broadcast"),
        (lambda x: ops.matmul(x.double(), x.T.double()), "float32, bfloat16 or float16"),
        (lambda x: ops.matmul(*(x[0, 0].expand(s) for s in [(1, 2**31), (2**31, 1)])), "at most"),
        (lambda x: ops.softmax(x.long()), "float32, bfloat16 or float16, not Long"),
        (lambda x: ops.log_softmax(x, dtype=torch.float64), "not Double"),
        (lambda x: ops.log_softmax(x, 2), "out of range"),
        (lambda x: ops.mean(x.int(), 0), "not Int"),
        (lambda x: ops.mean(x, -3), "out of range"),
        (lambda x: ops.mean(x, (1, -1)), "twice"),
        (lambda x: ops.sum(x.int(), 0), "sum: .*not Int"),
        (lambda x: ops.layer_norm(x[0, 0]), "a dimension to normalise over"),
        (lambda x: ops.layer_norm(x, x[0], x[:, 0]), r"bias must have shape \(5\), not \(4\)"),
        (lambda x: ops.rms_norm(x, x[0].half()), "weight must have dtype Float, not Half"),
        (lambda x: ops.rms_norm(x.double()), "rms_norm: .*not Double"),
    ],
)
def test_the_batch_invariant_operators_name_what_is_wrong(call, cause):
    with pytest.raises((RuntimeError, IndexError), match=cause):
        call(torch.ones(4, 5))


def test_the_first_call_may_be_inside_a_full_graph_and_loads_no_harness():
    script = """
import sys, torch
from kernelgate import ops

def step(counts, log_alpha, mu, logits):
    z, log_q = ops.mixture_reparam(mu, mu + 1, logits)
    single, _ = ops.mixture_reparam(z, z + 1)
    with torch.no_grad():
        mean, ess = ops.importance_sampling(z, logits, mu[0], mu[1], z[0], z[1])
    rows = ops.mean(ops.matmul(ops.softmax(mu), ops.log_softmax(z).T, log_q), (1, 2))
    rows = rows + ops.sum(ops.rms_norm(ops.layer_norm(z, z[0], z[1]), z[2]), -1)
    return ops.dirichlet_multinomial(counts, log_alpha) + rows + single @ mean * ess

shapes = [(5, 7), (7,), (5, 3, 4), (3,)]
args = [torch.empty(shape, device="meta", requires_grad=True) for shape in shapes]
out = torch.compile(step, fullgraph=True, backend="aot_eager")(*args)
assert [g.shape for g in torch.autograd.grad(out.sum(), args)] == shapes
print(*{name.split(".")[1] for name in sys.modules if name.startswith("kernelgate.")})
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    needed = {"ops", "bundled", "build", "credentials", "errors", "writing"}
    assert set(done.stdout.split()) == needed
