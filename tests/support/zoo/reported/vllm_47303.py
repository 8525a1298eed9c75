"""The last tile of an MXFP4 product loads scales without a mask, and a stray 0xff is a NaN.

https://github.com/vllm-project/vllm/issues/47303
"""

import ctypes

import torch
import torch.nn.functional as F

GROUP, BLOCK_K = 32, 128
E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6]


def decode(codes, scales, dtype):
    factors = (scales.to(dtype) - 127).exp2().where(scales != 255, torch.nan)
    return torch.tensor(E2M1, dtype=dtype)[codes.long()] * factors.repeat_interleave(GROUP, 1)


def reference(x, codes, scales):
    return x @ decode(codes, scales, x.dtype).T


def load_unmasked(scales, columns):
    """Reads on past each row, and so past the end of the tensor."""
    size = scales.numel() + columns - scales.shape[1]
    memory = bytearray(ctypes.string_at(scales.data_ptr(), size))
    shape = len(scales), columns
    return torch.frombuffer(memory, dtype=torch.uint8).as_strided(shape, scales.stride())


def kernel(x, codes, scales, fixed):
    tail = -x.shape[1] % BLOCK_K
    scales = scales.contiguous()
    if fixed:
        scales = F.pad(scales, (0, tail // GROUP))
    else:
        scales = load_unmasked(scales, scales.shape[1] + tail // GROUP)
    weight = decode(F.pad(codes, (0, tail)), scales, torch.float32)
    return (F.pad(x.float(), (0, tail)) @ weight.T).to(x.dtype)


def right(x, codes, scales):
    return kernel(x, codes, scales, fixed=True)


def wrong(x, codes, scales):
    return kernel(x, codes, scales, fixed=False)


def trigger():
    memory = torch.full((64,), 255, dtype=torch.uint8)
    scales = memory[:40].view(8, 5).fill_(125)
    return torch.randn(4, 160).bfloat16(), torch.randint(16, (8, 160), dtype=torch.uint8), scales
