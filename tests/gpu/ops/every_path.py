"""Launches each kernel in each of its forms once, for compute-sanitizer to watch."""

from functools import partial

import torch
from operators import dirichlet_args, importance_args, reparam_args

from kernelgate import ops
from kernelgate.problem.tensors import flatten


def call(function, args, trained=()):
    args = [arg.cuda().requires_grad_(index in trained) for index, arg in enumerate(args)]
    results = flatten(function(*args))
    if trained:
        ones = [torch.ones(result.shape).cuda() for result in results]
        results += torch.autograd.grad(results, [args[index] for index in trained], ones)
    assert all(result.cpu().isfinite().all() for result in results)


for sizes in [(5, 1), (9, 8), (41, 2), (3, 516), (3, 4099), (1059, 2052), (1059, 2051)]:
    for shift, trained in [(0, [1]), (8, [0, 1])]:
        counts, log_alpha = dirichlet_args(*sizes, device="cpu")
        call(ops.dirichlet_multinomial, [counts, log_alpha + shift], trained)
for dim in (1, 8, 15, 32, 61, 128, 131):
    for components in (3, 7, 11):
        call(ops.importance_sampling, importance_args(1301, dim, components, device="cpu"))
for dim in (8, 131):
    samples, weights, mus, stds, *proposal = importance_args(99, dim, 3, device="cpu")
    call(ops.importance_sampling, [samples, weights, mus, stds * 1e-4, *proposal])
for sizes in [(40003, 128, 3), (35003, 4, 9)]:
    call(ops.importance_sampling, importance_args(*sizes, device="cpu"))
for sizes in [(3, 1, 1), (35, 5, 7), (2051, 9, 8), (3, 2, 1028), (3, 6, 1029)]:
    call(ops.mixture_reparam, reparam_args(*sizes, device="cpu"), [0, 1, 2])


def randn(*shape, dtype):
    return torch.randn(shape).to(dtype)


def integers(*values):
    return torch.tensor(values, dtype=torch.int32).cuda()


for dtype, dim in [(torch.float32, 20), *((torch.bfloat16, dim) for dim in (40, 128, 256))]:
    q, k, v = (randn(2, *shape, dim, dtype=dtype) for shape in [(4, 70), (2, 1101), (2, 1101)])
    holes, causal = torch.rand(2, 1, 70, 1101) < 0.9, partial(ops.attention, causal=True)
    call(causal, [q, k, v, holes], [0, 1, 2])
    call(causal, [q[:, :, :1], k, v, randn(1101, dtype=dtype)], [3])
    call(partial(causal, window=1050), [q.repeat(1, 1 if dim == 20 else 20, 1, 1), k, v])
    offsets = {"query_offsets": integers(0, 9, 66), "key_offsets": integers(0, 1030, 1100)}
    call(partial(causal, **offsets), [x[0].transpose(0, 1) for x in (q, k, v)], [0, 1, 2])
    pages = {"key_lengths": integers(1090, 3), "page_table": integers(*range(138)).view(2, 69)}
    call(partial(causal, **pages), [q[:, :, :1], *randn(2, 138, 2, 16, dim, dtype=dtype)])

PRODUCTS = [(3, 40, 320), (9, 2200, 136), (40, 4400, 1152), (64, 9000, 72), (500, 4096, 72)]
PRODUCTS += [(1024, 4096, 328), (130, 67, 21), (2, 3, 0)]
PRODUCTS += [(1, 1, 600_004), (3, 1, 4099), (6, 7, 33000), (130, 70, 33000), (1024, 4096, 520)]
for dtype in (torch.float32, torch.bfloat16):
    for m, n, k in PRODUCTS:
        a, b, bias = (randn(*shape, dtype=dtype) for shape in [(m, k), (n, k), (n,)])
        call(ops.matmul, [a, b.T, bias])
        call(ops.matmul, [a.T.contiguous().T, b.T.contiguous()])
    call(ops.matmul, [randn(3, 9, 16, dtype=dtype), randn(3, 16, 72, dtype=dtype)])
    for width in (1, 8, 77, 520, 1001, 4096, 5003, 40000, 50257, 2**20 + 8, 2**20 + 9):
        call(ops.log_softmax, [randn(3, width, dtype=dtype)])
    for width in (263, 264):
        call(lambda x: ops.softmax(x, dtype=torch.float32), [randn(5, width, dtype=dtype)])
    for shape in [(5, 3, 1), (7, 1032, 1), (2, 70001, 1), (2, 70000, 1), (3, 900, 8), (3, 9001, 5)]:
        call(lambda x: ops.mean(x, 1), [randn(*shape, dtype=dtype)])
    for shape in [(700, 3, 3), (2, 4100, 3), (2, 5, 9001), (2, 300, 200), (1, 2100, 77)]:
        call(lambda x: ops.softmax(x, 1), [randn(*shape, dtype=dtype)])
print("every path ran")
