"""A convolution finds its cached state by an int32 slot times a stride, which may wrap.

https://github.com/vllm-project/vllm/pull/20838
"""

import torch
import torch.nn.functional as F


def step(x, weight, history):
    window = torch.cat([history, x[..., None]], -1)
    return F.silu((window * weight).sum(-1)), window[..., 1:]


def reference(x, weight, states, slots):
    y, states[slots] = step(x, weight, states[slots])
    return y


def kernel(x, weight, states, slots, fixed):
    inside = (slots.long() if fixed else slots) * states.stride(0) >= 0
    y, moved = step(x, weight, states[slots].where(inside[:, None, None], 0))
    states[slots[inside]] = moved[inside]
    return y


def right(x, weight, states, slots):
    return kernel(x, weight, states, slots, fixed=True)


def wrong(x, weight, states, slots):
    return kernel(x, weight, states, slots, fixed=False)


def trigger():
    """Only three slots of the memory are ever touched."""
    states = torch.empty(2**31 + 24, dtype=torch.half).as_strided((3, 8, 3), (2**30, 3, 1))
    x, weight = torch.randn(2, 8).half(), torch.randn(8, 4).half()
    return x, weight, states.fill_(1), torch.tensor([2, 0], dtype=torch.int32)
