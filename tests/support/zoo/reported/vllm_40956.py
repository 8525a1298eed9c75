"""The output kernel of chunked KDA reads a state that is stored as [V, K] as if it were [K, V].

https://github.com/vllm-project/vllm/pull/40956
"""

import torch


def reference(q, v, g, a, h):
    gated = q * g.exp() * q.shape[-1] ** -0.5
    return (gated @ h.to(gated.dtype).mT + a.tril() @ v).to(v.dtype)


def kernel(q, v, g, a, h, fixed):
    chunks, dim_v, dim_k = h.shape
    strides = (1, dim_k) if fixed else (dim_v, 1)
    state = h.contiguous().as_strided((chunks, dim_k, dim_v), (dim_k * dim_v, *strides))
    gated = q.float() * g.float().exp() * dim_k**-0.5
    return (gated @ state.float() + a.float().tril() @ v.float()).to(v.dtype)


def right(q, v, g, a, h):
    return kernel(q, v, g, a, h, fixed=True)


def wrong(q, v, g, a, h):
    return kernel(q, v, g, a, h, fixed=False)


def trigger():
    q, v = torch.randn(2, 2, 16, 32).bfloat16()
    g, a, h = -torch.rand(2, 16, 32), torch.randn(2, 16, 16), torch.randn(2, 32, 32)
    return q, v, g, a.bfloat16(), h.bfloat16()
