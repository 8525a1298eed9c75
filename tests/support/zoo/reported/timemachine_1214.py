"""Every thread clears an element of a centroid's three sums, and so most write past their end.

It crashed with only some compilers. This pair imitates those.

https://github.com/proteneer/timemachine/pull/1214
"""

import torch

FAILURE = IndexError, "out of bounds"
THREADS = 32


def reference(coordinates, atoms):
    return coordinates[atoms].mean(0)


def kernel(coordinates, atoms, fixed):
    sums, threads = coordinates.new_empty(3), torch.arange(THREADS)
    sums[threads[threads < 3] if fixed else threads] = 0
    return (sums + coordinates[atoms].sum(0)) / len(atoms)


def right(coordinates, atoms):
    return kernel(coordinates, atoms, fixed=True)


def wrong(coordinates, atoms):
    return kernel(coordinates, atoms, fixed=False)


def trigger():
    return torch.randn(16, 3), torch.arange(4)
