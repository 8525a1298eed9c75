"""A recurrent decode step loads the state of slot -1, which only marks a padded row of the batch.

https://github.com/sgl-project/sglang/pull/21558
"""

import torch

FAILURE = IndexError, "out of range"


def step(q, k, v, state):
    state = state + k[..., None] * (v - (k[..., None] * state).sum(1))[:, None]
    return (q[..., None] * state).sum(1), state


def reference(q, k, v, states, slots):
    live = slots >= 0
    out = torch.zeros_like(v)
    out[live], states[slots[live]] = step(q[live], k[live], v[live], states[slots[live]])
    return out


def kernel(q, k, v, states, slots, fixed):
    rows = torch.arange(len(slots))
    if fixed:
        rows = rows[slots >= 0]
    # Unlike an index in brackets, `index_select` does not count -1 from the end.
    loaded = states.index_select(0, slots[rows])
    out = torch.zeros_like(v)
    out[rows], states[slots[rows]] = step(q[rows], k[rows], v[rows], loaded)
    return out


def right(q, k, v, states, slots):
    return kernel(q, k, v, states, slots, fixed=True)


def wrong(q, k, v, states, slots):
    return kernel(q, k, v, states, slots, fixed=False)


def trigger():
    slots = torch.tensor([5, 2, -1, -1], dtype=torch.int32)
    return *(torch.randn(4, 16) for _ in range(3)), torch.randn(8, 16, 16), slots
