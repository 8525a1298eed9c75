"""Arguments for the bundled operators, and their references as functions."""

import pytest
import torch
import yaml
from torch.func import functional_call

from kernelgate import bundled
from kernelgate.problem.pyfile import import_file

SPECS = bundled.ROOT / "specs"
dirichlet_spec = import_file(SPECS / "dirichlet_multinomial.py")
importance_spec = import_file(SPECS / "importance_sampling.py")
reparam_spec = import_file(SPECS / "mixture_reparam.py")


def dirichlet_args(batch=37, vocab=260, device="cuda"):
    counts = torch.randint(0, 10, (batch, vocab), device=device, dtype=torch.float32)
    return [counts, torch.randn(vocab, device=device)]


def importance_args(samples=777, dim=20, components=3, device="cuda"):
    """Arguments with the target near the proposal, so that every sample contributes."""
    q_mu, q_std = torch.randn(dim, device=device), torch.rand(dim, device=device) + 0.5
    shape = torch.Size([components, dim])
    return [
        importance_spec.from_proposal(torch.Size([samples, dim]), q_mu, q_std),
        torch.rand(components, device=device) + 0.1,
        importance_spec.means_near_proposal(shape, q_mu, q_std, dim),
        importance_spec.stds_near_proposal(shape, q_std, dim),
        q_mu,
        q_std,
    ]


def reparam_args(batch=37, components=5, dim=20, device="cuda"):
    """Arguments whose components overlap, so that each one adds to the density."""
    shape, spread = (batch, components, dim), max(dim, 1) ** -0.5
    mu, log_var = (spread * torch.randn(shape, device=device) for _ in range(2))
    return [mu, log_var, torch.randn(components, device=device)]


def matmul_args(m=37, n=72, k=136, device="cuda"):
    shapes = [(m, k), (k, n), (n,)]
    return [torch.randn(shape, device=device, dtype=torch.bfloat16) for shape in shapes]


def row_args(batch=37, width=260, device="cuda"):
    return [torch.randn(batch, width, device=device)]


def rms_norm_args(batch=37, width=260, device="cuda"):
    return [*row_args(batch, width, device), torch.randn(width, device=device)]


def layer_norm_args(batch=37, width=260, device="cuda"):
    return [*rms_norm_args(batch, width, device), torch.randn(width, device=device)]


def attention_args(batch=2, tokens=150, dim=64, device="cuda"):
    shapes = [(batch, heads, tokens, dim) for heads in (4, 2, 2)]
    return [torch.randn(shape, device=device, dtype=torch.bfloat16) for shape in shapes]


PROBABILISTIC = {
    "dirichlet_multinomial": dirichlet_args,
    "importance_sampling": importance_args,
    "mixture_reparam": reparam_args,
}
INVARIANT = {"matmul": matmul_args, "log_softmax": row_args, "softmax": row_args, "mean": row_args}
INVARIANT |= {"sum": row_args, "rms_norm": rms_norm_args, "layer_norm": layer_norm_args}
INVARIANT |= {"attention": attention_args}
ARGS = PROBABILISTIC | INVARIANT


def wide(tensors):
    return [t.detach().double().requires_grad_(t.requires_grad) for t in tensors]


def true_dirichlet(counts, log_alpha):
    return functional_call(dirichlet_spec.Model(0), {"log_alpha": log_alpha}, counts)


def true_importance(samples, *densities):
    names = ["mix_weights", "mix_mus", "mix_stds", "q_mu", "q_std"]
    state = dict(zip(names, densities, strict=True))
    return functional_call(importance_spec.Model(1), state, samples)


def true_log_q(z, mu, log_var, logits):
    return reparam_spec.log_joint(z, mu, log_var, logits.log_softmax(0)).logsumexp(-1)


def assert_close(got, truth, atol, rtol):
    assert got.dtype == torch.float32
    torch.testing.assert_close(got.double(), truth, atol=atol, rtol=rtol)


def assert_gradients_close(got, truth):
    """The bundled specs' rule for gradients."""
    for ours, true in zip(got, truth, strict=True):
        scale = max(1.0, true.norm().item() / max(true.numel(), 1) ** 0.5)
        assert_close(ours, true, atol=1e-4 * scale, rtol=1e-4)


def need_memory(gib):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < gib * 2**30:
        pytest.skip(f"needs {gib} GiB of free GPU memory")


def tile_shapes(dtype):
    """Returns an M, N and K for each of Hopper's tiles, from the cases of the bundled spec."""
    cases = yaml.safe_load((SPECS / "matmul.yaml").read_text())["cases"]
    return cases["float32_tiles" if dtype == torch.float32 else "tiles"]["matrix"]["m, n, k"]
