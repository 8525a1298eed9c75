"""What the operators do before they reach a GPU. The rest is under gpu/."""

import subprocess
import sys

import pytest
import torch
from operators import ARGS

from kernelgate import ops

every_operator = pytest.mark.parametrize("name", ARGS)


@every_operator
def test_cpu_tensors_are_refused(name):
    with pytest.raises(RuntimeError, match=f"{name}: the tensors must be on a CUDA device"):
        getattr(ops, name)(*ARGS[name](device="cpu"))


@every_operator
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


def test_several_components_need_logits():
    with pytest.raises(RuntimeError, match="need logits"):
        ops.mixture_reparam(*ARGS["mixture_reparam"](device="cpu")[:2])


def test_the_first_call_may_be_inside_a_full_graph_and_loads_no_harness():
    script = """
import sys, torch
from kernelgate import ops

def step(counts, log_alpha, mu, logits):
    z, log_q = ops.mixture_reparam(mu, mu + 1, logits)
    single, _ = ops.mixture_reparam(z, z + 1)
    with torch.no_grad():
        mean, ess = ops.importance_sampling(z, logits, mu[0], mu[1], z[0], z[1])
    return ops.dirichlet_multinomial(counts, log_alpha) + log_q + single @ mean * ess

shapes = [(5, 7), (7,), (5, 3, 4), (3,)]
args = [torch.empty(shape, device="meta", requires_grad=True) for shape in shapes]
out = torch.compile(step, fullgraph=True, backend="aot_eager")(*args)
assert [g.shape for g in torch.autograd.grad(out.sum(), args)] == shapes
print(*{name.split(".")[1] for name in sys.modules if name.startswith("kernelgate.")})
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) == {"ops", "bundled", "build", "errors"}
