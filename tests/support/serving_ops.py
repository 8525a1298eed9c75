"""Small operators like those of serving libraries. Each `*_ok` is right, and `*_bad` wrong."""

import functools
import time

import torch

FLOAT8 = torch.float8_e4m3fn


def double(x):
    return x * 2


def decay(x, gate, beta):
    return x * gate + beta


def decay_ok(x, beta, gate):
    return x * gate + beta


def decay_renamed_ok(a, b, c):
    return a * b + c


def decay_mixed(a, beta, gate):
    return a * gate + beta


def affine(x, bias, scale, out_dtype, mode):
    y = x * scale if bias is None else x * scale + bias
    return (y.relu() if mode == "relu" else y).to(out_dtype)


def affine_ok(x, *, mode="none", out_dtype=None, scale=1.0, bias=None):
    return affine(x, bias, scale, out_dtype, mode)


def affine_bad(x, bias, scale, out_dtype, mode):
    return affine(x, bias, 1.0, out_dtype, mode)


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, unused=None, scale=1.0):
        return x * scale


def scale(x, scale):
    return x * scale


def sums(x, starts):
    return torch.stack([part.sum(0) for part in x.split(starts.diff().tolist())])


def sums_ok(x, starts):
    assert starts[0] == 0
    assert starts[-1] == len(x)
    assert starts.diff().min() > 0
    return sums(x, starts)


def sums_bad(x, starts):  # takes all sequences to be equally long
    return torch.stack([part.sum(0) for part in x.tensor_split(len(starts) - 1)])


def _to_float8(x, multiply):
    scale = x.float().abs().amax(-1, keepdim=True).clamp_min(1e-6) / 448  # pragma: no branch
    return (x.float() * (1 / scale) if multiply else x.float() / scale).to(FLOAT8), scale


def quant(x):
    return _to_float8(x, multiply=False)


def quant_ok(x):
    return _to_float8(x, multiply=True)


def quant_near(x):  # one step off
    codes, scale = quant(x)
    bits = codes.view(torch.int8)
    return (bits - (bits & 127 > 0).char()).view(FLOAT8), scale


def quant_bad(x):
    codes, scale = quant(x)
    return (codes.float() * 0.75).to(FLOAT8), scale


def dequant(x, scale):
    assert x.dtype == FLOAT8
    return x.to(scale.dtype) * scale


def topk(x, k):
    return tuple(torch.topk(x, k))


def topk_ok(x, k):  # a tie goes to the lower index
    values, indices = torch.sort(x, descending=True, stable=True)
    return values[:, :k].contiguous(), indices[:, :k].contiguous()


def topk_bad(x, k):
    values, indices = topk_ok(x, k)
    return values, indices.roll(1, 0)


def topk_wild_bad(x, k):
    values, indices = topk_ok(x, k)
    return values, indices + x.size(-1)


def same_values(x, got, truth, close):
    close(got[0], truth[0])
    close(x.gather(-1, got[1]), truth[0])


def values_only(got, truth, close):
    close(got[0], truth[0])


def masked(x, count):
    return torch.where(torch.arange(len(x), device=x.device)[:, None] < count, x * 2, 0)


def masked_ok(x, count):  # the rows from `count` on are undefined
    out = torch.empty_like(x)
    out[: int(count)] = x[: int(count)] * 2
    return out


def masked_bad(x, count):
    return masked_ok(x, count - 1)


def defined_rows(count, got, truth, close):
    close(got[:count], truth[:count])


def clobber_ok(x):
    y = x * 2
    x.zero_()
    return y


class Square(torch.autograd.Function):
    """It stores the gradient in its input."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return ctx.saved_tensors[0].detach().mul_(2 * grad)


def square(x):
    return x * x


def double_in_place_ok(x):
    return x.mul_(2)


def blocks_ok(x):
    assert x.size(-1) % 16 == 0
    return x * 2


def blocks_bad(x):  # wrong for an odd number of blocks, from three on
    return blocks_ok(x) + (x.size(-1) % 32 and x.size(-1) > 16)


def checking_ok(x):
    if x.size(-1) % 16:
        raise ValueError("the last axis must be a multiple of 16")
    return x * 2


def row_stride_ok(x):
    assert x.stride(-1) == 1
    return x * 2


def dense_rows_bad(x):
    x = x if x.stride(-1) == 1 and x.storage_offset() == 0 else x.contiguous()
    return x.as_strided(x.shape, (x.size(1), 1)) * 2


def columns(x):
    return (x * 2).T.contiguous().T


def branching_bad(x):
    return x * 2 if x.sum() > -1e30 else x


class Planner:
    def plan(self, starts):
        time.sleep(0.05)
        self.lengths = starts.diff().tolist()

    def run(self, x):
        return torch.stack([part.sum(0) for part in x.split(self.lengths)])


class PlannerBad(Planner):
    def run(self, x):
        return super().run(x).flip(0)


def plan(candidate, starts):
    (planner := candidate()).plan(starts)
    return planner.run


def plan_alone(starts):
    return functools.partial(sums_ok, starts=starts.clone())
