"""Launches each kernel in each of its forms once, for compute-sanitizer to watch."""

import torch
from operators import dirichlet_args, importance_args, reparam_args

from kernelgate import ops
from kernelgate.spec.tensors import flatten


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
    for components in (3, 7):
        call(ops.importance_sampling, importance_args(1301, dim, components, device="cpu"))
for sizes in [(40003, 128, 3), (35003, 4, 9)]:
    call(ops.importance_sampling, importance_args(*sizes, device="cpu"))
for sizes in [(3, 1, 1), (35, 5, 7), (2051, 9, 8), (3, 2, 1028), (3, 6, 1029)]:
    call(ops.mixture_reparam, reparam_args(*sizes, device="cpu"), [0, 1, 2])
print("every path ran")
