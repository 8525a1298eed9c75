"""Launches each kernel in each of its forms once, for compute-sanitizer to watch."""

from functools import partial

import torch
from operators import dirichlet_args, importance_args, reparam_args, tile_shapes

from kernelgate import ops
from kernelgate.problem.tensors import flatten


def call(function, args, trained=()):
    args = [arg.cuda().requires_grad_(index in trained) for index, arg in enumerate(args)]
    results = flatten(function(*args))
    if trained:
        ones = [torch.ones(result.shape).cuda() for result in results]
        results += torch.autograd.grad(results, [args[index] for index in trained], ones)
    assert all(result.cpu().isfinite().all() for result in results)


for sizes in [(5, 1), (9, 8), (41, 2), (3, 516), (3, 4099), (1059, 2052), (1059, 2051), (9001, 5)]:
    for shift, trained in [(0, [1]), (8, [0, 1])]:
        counts, log_alpha = dirichlet_args(*sizes, device="cpu")
        call(ops.dirichlet_multinomial, [counts, log_alpha + shift], trained)
for shift in (0, 8):
    counts, log_alpha = dirichlet_args(7001, 1001, device="cpu")
    call(ops.dirichlet_multinomial, [counts, log_alpha + shift], [1])
for dim in (1, 3, 8, 15, 32, 61, 128, 131):
    for components in (3, 7, 11):
        call(ops.importance_sampling, importance_args(1301, dim, components, device="cpu"))
for dim in (8, 131, 601):
    samples, weights, mus, stds, *proposal = importance_args(99, dim, 3, device="cpu")
    call(ops.importance_sampling, [samples, weights, mus, stds * 1e-4, *proposal])
for sizes in [(40003, 128, 3), (35003, 4, 9), (900_003, 1, 9), (70, 1001, 19), (1101, 4099, 2)]:
    call(ops.importance_sampling, importance_args(*sizes, device="cpu"))
for components in (2, 4, 6):
    call(ops.importance_sampling, importance_args(37, 9001, components, device="cpu"))
MIXTURES = [(3, 1, 1), (35, 5, 7), (2051, 9, 8), (3, 2, 1028), (3, 6, 1029), (3, 1, 4001)]
for sizes in [*MIXTURES, (3, 1, 32), (40003, 3, 2), (20003, 2, 3), (4099, 3, 35)]:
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

PRODUCTS = [(3, 40, 320), (3, 1544, 1540), (40, 4400, 1152), (130, 67, 21), (2, 3, 0)]
PRODUCTS += [(1, 1, 600_004), (3, 1, 4099), (6, 7, 33000), (130, 70, 33000), (1024, 4096, 520)]
MEANS = [(5, 3, 1), (7, 1032, 1), (2, 70001, 1), (2, 70000, 1), (3, 900, 8), (3, 9001, 5)]
MEANS += [(9, 1031, 1), (700, 77, 1), (99, 7, 131), (1, 3, 9001), (2, 600, 70)]
MEANS += [(5, 4099, 1), (50, 48, 2), (2, 77, 131), (1, 300, 258)]
for dtype in (torch.float32, torch.bfloat16):
    for m, n, k in [*PRODUCTS, *tile_shapes(dtype)]:
        a, b, bias = (randn(*shape, dtype=dtype) for shape in [(m, k), (n, k), (n,)])
        call(ops.matmul, [a, b.T, bias])
        call(ops.matmul, [a.T.contiguous().T, b.T.contiguous()])
    call(ops.matmul, [randn(3, 9, 16, dtype=dtype), randn(3, 16, 72, dtype=dtype)])
    ends = torch.tensor([5, 5, 141, 190], dtype=torch.int32)
    experts = [randn(199, 72, dtype=dtype), randn(4, 72, 40, dtype=dtype), ends]
    call(ops.grouped_matmul, experts, [0, 1])
    for width in (1, 2, 4, 8, 77, 520, 1001, 4096, 5003, 40000, 50257, 2**20 + 8, 2**20 + 9):
        call(ops.log_softmax, [randn(3, width, dtype=dtype)])
    for width in (263, 264):
        call(lambda x: ops.softmax(x, dtype=torch.float32), [randn(5, width, dtype=dtype)])
    for shape in MEANS:
        call(lambda x: ops.mean(x, 1), [randn(*shape, dtype=dtype)])
    call(lambda x: ops.mean(x[:, :, :-1], 1), [randn(3, 77, 70, dtype=dtype)])
    for width in (77, 401, 3001):
        call(lambda x: ops.softmax(x[:, 1:]), [randn(3, width + 1, dtype=dtype)])
    for shape in [(99, 7, 131), (2, 13, 70), (999, 5, 1), (2, 2100, 64), (3, 2101, 41)]:
        call(lambda x: ops.log_softmax(x, 1), [randn(*shape, dtype=dtype)])
    for shape in [(700, 3, 3), (2, 4100, 3), (2, 5, 9001), (2, 300, 200), (1, 2100, 77)]:
        call(lambda x: ops.softmax(x, 1), [randn(*shape, dtype=dtype)])
    wide = (40000, 50257, 63497, 2**20 + 8, 2**20 + 9)
    for width in (1, 8, 77, 520, 1001, 2001, 4096, 5003, *wide):
        x, weight = randn(3, width, dtype=dtype), randn(width, dtype=dtype)
        call(ops.layer_norm, [x, weight, weight])
        call(ops.rms_norm, [x, weight])
print("every path ran")
