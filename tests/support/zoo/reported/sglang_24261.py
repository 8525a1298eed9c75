"""A convolution loads its cached state without a cast, and fails if the input's dtype differs.

https://github.com/sgl-project/sglang/pull/24261
"""

import torch
import torch.nn.functional as F

FAILURE = RuntimeError, "dtypes match"


def convolve(x, weight, history):
    windows = torch.cat([history, x], -1).unfold(-1, weight.shape[1], 1)
    return F.silu((windows * weight[:, None]).sum(-1))


def reference(x, weight, conv_states, has_initial_state):
    return convolve(x, weight, conv_states.to(x.dtype).where(has_initial_state[:, None, None], 0))


def kernel(x, weight, conv_states, has_initial_state, fixed):
    loaded = conv_states[has_initial_state]
    history = x.new_zeros(conv_states.shape)
    # Like the two branches of a Triton `if`, the two sides must have one dtype.
    history[has_initial_state] = loaded.to(x.dtype) if fixed else loaded
    return convolve(x.float(), weight.float(), history.float()).to(x.dtype)


def right(x, weight, conv_states, has_initial_state):
    return kernel(x, weight, conv_states, has_initial_state, fixed=True)


def wrong(x, weight, conv_states, has_initial_state):
    return kernel(x, weight, conv_states, has_initial_state, fixed=False)


def trigger():
    x, weight, states = torch.randn(2, 8, 16), torch.randn(8, 4), torch.randn(2, 8, 3)
    return x.half(), weight.half(), states.bfloat16(), torch.tensor([True, False])
