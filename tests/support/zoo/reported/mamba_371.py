"""A constant B is folded into C to save work, so the last state that is returned lacks it.

https://github.com/state-spaces/mamba/pull/371
"""

import torch


def scan(u, delta, a, b, c, folded=1):
    """B and C are [batch, state, tokens] if they vary with the token, and else [dim, state]."""
    state, outputs = 0, []
    for t in range(u.shape[-1]):
        b_t, c_t = (x[:, None, :, t] if x.dim() == 3 else x for x in (b, c))
        step = delta[..., t, None]
        state = (step * a).exp() * state + step * u[..., t, None] * b_t
        outputs.append((state * (folded * c_t)).sum(-1))
    return torch.stack(outputs, -1), state


def reference(u, delta, a, b, c):
    return scan(u, delta, a, b, c)


def kernel(u, delta, a, b, c, fixed):
    if b.dim() == 3:
        return scan(u, delta, a, b, c)
    y, state = scan(u, delta, a, torch.ones_like(b), c, folded=b)
    return y, state * b if fixed else state


def right(u, delta, a, b, c):
    return kernel(u, delta, a, b, c, fixed=True)


def wrong(u, delta, a, b, c):
    return kernel(u, delta, a, b, c, fixed=False)


def trigger():
    u, delta, a = torch.randn(2, 4, 16), torch.rand(2, 4, 16) / 2, -torch.rand(4, 8) / 2
    return u, delta, a, torch.randn(4, 8), torch.randn(2, 8, 16)
