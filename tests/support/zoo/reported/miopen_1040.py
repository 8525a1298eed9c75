"""A convolution loads its last tile without a mask, so it reads past its input and may get NaN.

https://github.com/ROCm/MIOpen/pull/1040
"""

import ctypes

import torch
import torch.nn.functional as F

TILE = 16


def reference(x, weight):
    return F.conv2d(x.permute(0, 3, 1, 2), weight.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def load_unmasked(x, rows):
    """Each image with more rows, which lie in the next image or past the end of the tensor."""
    count = x.numel() + (rows - x.shape[1]) * x[0, 0].numel()
    memory = bytearray(ctypes.string_at(x.data_ptr(), count * x.itemsize))
    shape = len(x), rows, *x.shape[2:]
    strides = x[0].numel(), x[0, 0].numel(), x.shape[3], 1
    return torch.frombuffer(memory, dtype=x.dtype).as_strided(shape, strides)


def kernel(x, weight, fixed):
    x, (_, height, width, channels) = x.contiguous(), weight.shape
    taps = height * width * channels
    padded = taps + -taps % TILE
    if not fixed and padded > taps and x.numel():
        more = -(-(padded - taps) // (width * channels))
        x, height = load_unmasked(x, x.shape[1] + more), height + more
    windows = x.unfold(1, height, 1).unfold(2, width, 1).permute(0, 1, 2, 4, 5, 3).flatten(3)
    windows = windows[..., :padded]
    return windows @ F.pad(weight.flatten(1), (0, windows.shape[-1] - taps)).T


def right(x, weight):
    return kernel(x, weight, fixed=True)


def wrong(x, weight):
    return kernel(x, weight, fixed=False)


def trigger():
    x = torch.full((1024,), torch.nan)[:384].view(2, 8, 8, 3).normal_()
    return x, torch.randn(4, 3, 3, 3)
