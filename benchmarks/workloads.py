"""Lists the groups of shapes that `benchmarks.operators` times, and makes their calls."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from random import Random

import torch
from torch import Tensor

from benchmarks import shapes
from benchmarks.shapes import Sizes
from kernelgate import ops

Draw = Callable[..., Tensor]  # takes extents, and returns standard normal values

_HALVES, _FLOAT32 = (torch.bfloat16, torch.float16), (torch.float32,)
_ANY = (torch.float32, torch.bfloat16)


@dataclass(frozen=True)
class Workload:
    """The calls for one shape. With `moved_bytes` it is also judged against the copy rate."""

    ours: Callable[[], Tensor]
    pytorch: Callable[[], Tensor] | None = None
    moved_bytes: int = 0
    operations: int = 0  # in float32


@dataclass(frozen=True)
class Group:
    axes: str  # what the sizes mean
    count: int
    dtypes: tuple[torch.dtype, ...]
    sizes: Callable[[Random, int], Sizes]
    workload: Callable[..., Workload]


def _product(a: Tensor, b: Tensor) -> Workload:
    return Workload(lambda: ops.matmul(a, b), lambda: a @ b)


def _forward(draw: Draw, tokens: int, outputs: int, inputs: int) -> Workload:
    return _product(draw(tokens, inputs), draw(outputs, inputs).T)


def _input_gradient(draw: Draw, tokens: int, outputs: int, inputs: int) -> Workload:
    return _product(draw(tokens, outputs), draw(outputs, inputs))


def _weight_gradient(draw: Draw, tokens: int, outputs: int, inputs: int) -> Workload:
    return _product(draw(tokens, outputs).T, draw(tokens, inputs))


def _batched(draw: Draw, batch: int, m: int, n: int, k: int) -> Workload:
    return _product(draw(batch, m, k), draw(batch, n, k).mT if n >= k else draw(batch, k, n))


def _to_float32(draw: Draw, tokens: int, outputs: int, inputs: int) -> Workload:
    a, b = draw(tokens, inputs), draw(outputs, inputs).T

    def product() -> Tensor:
        return torch.mm(a, b, out_dtype=torch.float32)

    def routed() -> Tensor:
        with ops.set_batch_invariant_mode():
            return product()

    return Workload(routed, product)


def _along_an_axis(name: str, draw: Draw, *sizes: int) -> Workload:
    x = draw(*sizes).add_(1)
    written_bytes = x.nbytes // sizes[1] if name in ("mean", "sum") else x.nbytes
    ours, pytorch = (partial(getattr(module, name), x, 1) for module in (ops, torch))
    return Workload(ours, pytorch, x.nbytes + written_bytes)


def _norm(name: str, draw: Draw, rows: int, width: int) -> Workload:
    x, parameters = draw(rows, width), [draw(width) for _ in range(1 if name == "rms_norm" else 2)]
    ours = partial(getattr(ops, name), x, *parameters)
    pytorch = partial(getattr(torch.nn.functional, name), x, [width], *parameters)
    return Workload(ours, pytorch, 2 * x.nbytes)


def _dot(draw: Draw, length: int) -> Workload:
    a, b = draw(length).add_(1), draw(length).add_(1)
    return Workload(lambda: ops.matmul(a[None], b[:, None]).view(()), lambda: a @ b, 2 * a.nbytes)


def _importance(draw: Draw, count: int, dim: int, components: int) -> Workload:
    samples, means = draw(count, dim), draw(components + 1, dim) / dim**0.5
    stds, weights = torch.ones_like(means), draw(components).softmax(0)
    arguments = samples, weights, means[1:], stds[1:], means[0], stds[0]
    # Two fused multiply-adds for each element and Gaussian, and one for the mean.
    operations = count * dim * (4 * (components + 1) + 2)
    return Workload(
        lambda: ops.importance_sampling(*arguments)[0], None, samples.nbytes, operations
    )


def _reparam(draw: Draw, rows: int, components: int, dim: int) -> Workload:
    mu, log_var, logits = draw(rows, components, dim), draw(rows, components, dim), draw(components)
    moved_bytes = 2 * mu.nbytes + rows * (dim + 1) * mu.itemsize
    return Workload(lambda: ops.mixture_reparam(mu, log_var, logits)[1], None, moved_bytes)


def _dirichlet_backward(draw: Draw, rows: int, vocabulary: int) -> Workload:
    counts, log_alpha = draw(rows, vocabulary).random_(10), draw(vocabulary).requires_grad_()
    result, given = ops.dirichlet_multinomial(counts, log_alpha), draw(rows)

    def gradient() -> Tensor:
        return torch.autograd.grad(result, log_alpha, given, retain_graph=True)[0]

    return Workload(gradient, None, counts.nbytes + given.nbytes + 2 * log_alpha.nbytes)


def _cube(size: int) -> Group:
    return Group("M, N, K", 1, (torch.bfloat16,), lambda *_: (size, size, size), _forward)


_layers = partial(Group, "tokens, outputs, inputs", sizes=shapes.linear_layer)
_reduction = partial(Group, "before, axis, after", 24, _ANY, shapes.around_an_axis)
_norms = partial(Group, "rows, width", 24, _ANY, shapes.rows_to_normalise)

GROUPS = {
    "matmul_forward": _layers(50, _HALVES, workload=_forward),
    "matmul_input_gradient": _layers(50, _HALVES, workload=_input_gradient),
    "matmul_weight_gradient": _layers(50, _HALVES, workload=_weight_gradient),
    "matmul_batched": Group("batch, M, N, K", 24, _HALVES, shapes.attention_product, _batched),
    "matmul_4096": _cube(4096),
    "matmul_8192": _cube(8192),
    "matmul_to_float32": _layers(12, _HALVES, workload=_to_float32),
    "float32_forward": _layers(16, _FLOAT32, workload=_forward),
    "float32_input_gradient": _layers(8, _FLOAT32, workload=_input_gradient),
    "float32_weight_gradient": _layers(8, _FLOAT32, workload=_weight_gradient),
    "softmax": _reduction(partial(_along_an_axis, "softmax")),
    "log_softmax": _reduction(partial(_along_an_axis, "log_softmax")),
    "mean": _reduction(partial(_along_an_axis, "mean")),
    "sum": _reduction(partial(_along_an_axis, "sum")),
    "layer_norm": _norms(partial(_norm, "layer_norm")),
    "rms_norm": _norms(partial(_norm, "rms_norm")),
    "dot": Group("length", 12, _ANY, shapes.vector, _dot),
    "importance_sampling": Group(
        "samples, dim, components", 32, _FLOAT32, shapes.samples_and_mixture, _importance
    ),
    "mixture_reparam": Group(
        "rows, components, dim", 20, _FLOAT32, shapes.mixture_in_each_row, _reparam
    ),
    "dirichlet_backward": Group(
        "rows, vocabulary", 20, _FLOAT32, shapes.rows_of_counts, _dirichlet_backward
    ),
}


@dataclass(frozen=True)
class Shape:
    group: str
    dtype: torch.dtype
    sizes: Sizes

    def workload(self, device: str) -> Workload:
        draw = partial(torch.randn, dtype=self.dtype, device=device)
        return GROUPS[self.group].workload(draw, *self.sizes)

    def __str__(self) -> str:
        return f"{'x'.join(map(str, self.sizes))} {str(self.dtype).removeprefix('torch.')}"


def draw_shapes(name: str, seed: int) -> list[Shape]:
    """A group's shapes depend on the seed alone, and not on which other groups are run."""
    group, random = GROUPS[name], Random(f"{name} {seed}")
    dtypes = [random.choice(group.dtypes) for _ in range(group.count)]
    return [Shape(name, dtype, group.sizes(random, dtype.itemsize)) for dtype in dtypes]
