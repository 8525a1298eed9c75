"""With tiles wider than tall, the decay's backward kernel writes zeros into the next tile's row.

https://github.com/state-spaces/mamba/pull/537
"""

import torch

BLOCK_M = 16


def decays(da):
    total = da.cumsum(-1)
    return (total[:, :, None] - total[:, None, :]).tril().exp().tril()


def reference(cb, x, da):
    return (cb * decays(da)) @ x


def decay_gradient(terms, block_n):
    chunks, size, _ = terms.shape
    before = (terms.cumsum(-1) - terms).tril()
    partial = terms.new_empty(chunks, size // BLOCK_M * size)
    for block in reversed(range(size // BLOCK_M)):  # a GPU runs the blocks in any order
        pointer, high = block * size, (block + 1) * BLOCK_M
        sums = before[:, high - BLOCK_M : high].sum(1)
        for start in range(0, high, block_n):
            partial[:, pointer : pointer + block_n] = sums[:, start : start + block_n]
            pointer += block_n
        for start in range(high, size, block_n):
            partial[:, pointer : pointer + min(block_n, size - start)] = 0
            pointer += block_n
    return partial.view(chunks, -1, size).sum(1)


class ChunkScan(torch.autograd.Function):
    @staticmethod
    def forward(ctx, cb, x, da, fixed):
        ctx.save_for_backward(cb, x, da)
        ctx.block_n = BLOCK_M if fixed else 2 * BLOCK_M
        return reference(cb, x, da)

    @staticmethod
    def backward(ctx, dy):
        cb, x, da = ctx.saved_tensors
        decay = decays(da)
        dcb = dy @ x.mT * decay
        return dcb, (cb * decay).mT @ dy, decay_gradient(dcb * cb, ctx.block_n), None


def right(cb, x, da):
    return ChunkScan.apply(cb, x, da, True)


def wrong(cb, x, da):
    return ChunkScan.apply(cb, x, da, False)


def trigger():
    return torch.randn(2, 64, 64), torch.randn(2, 64, 8), (-torch.rand(2, 64) / 4).requires_grad_()
