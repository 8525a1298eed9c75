"""The batch-invariant operators, for float32, bfloat16 and float16 CUDA tensors.

Batch-invariant means that a row's result has the same bits whatever else is in the batch.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def matmul(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """Computes `a @ b + bias`, batch-invariantly. Differentiable in all three arguments.

    All arguments are CUDA tensors of one dtype: float32, bfloat16 or float16.

    Args:
        a: Shape (..., M, K). The leading dimensions of `a` and `b` broadcast.
        b: Shape (..., K, N). An aligned transposed matrix, such as `weight.T`, is not copied.
        bias: Shape (N,). It is added after the product is rounded.

    Returns:
        A tensor of shape (..., M, N).

    Raises:
        RuntimeError: A tensor has the wrong dtype, device or shape.
            One-dimensional `a` and `b` are not accepted.

    Example:
        >>> x, weight = torch.randn(8, 64, device="cuda"), torch.randn(32, 64, device="cuda")
        >>> torch.equal(ops.matmul(x, weight.T)[:1], ops.matmul(x[:1], weight.T))
        True
    """
    from kernelgate.bundled.matmul.model import matmul as kernel

    result: Tensor = kernel(a, b, bias)
    return result


def log_softmax(input: Tensor, dim: int = -1, dtype: torch.dtype | None = None) -> Tensor:
    """Computes log-probabilities like `torch.log_softmax`, batch-invariantly. Differentiable.

    Args:
        input: A float32, bfloat16 or float16 CUDA tensor.
        dim: The dimension to normalise over. The last one is the fastest.
        dtype: If given, the result is that of `input.to(dtype)`.

    Returns:
        A tensor with the shape of `input`.

    Raises:
        IndexError: `dim` is out of range.
        RuntimeError: `input` has the wrong dtype or device.

    Example:
        >>> logits = torch.randn(8, 1000, device="cuda", dtype=torch.bfloat16)
        >>> ops.log_softmax(logits, dtype=torch.float32).shape
        torch.Size([8, 1000])
    """
    from kernelgate.bundled.log_softmax.model import normalise

    result: Tensor = normalise(input, dim, dtype, True)
    return result


def softmax(input: Tensor, dim: int = -1, dtype: torch.dtype | None = None) -> Tensor:
    """Computes probabilities like `torch.softmax`, batch-invariantly. Differentiable.

    Args:
        input: A float32, bfloat16 or float16 CUDA tensor.
        dim: The dimension to normalise over. The last one is the fastest.
        dtype: If given, the result is that of `input.to(dtype)`.

    Returns:
        A tensor with the shape of `input`.

    Raises:
        IndexError: `dim` is out of range.
        RuntimeError: `input` has the wrong dtype or device.

    Example:
        >>> logits = torch.randn(8, 1000, device="cuda", dtype=torch.bfloat16)
        >>> ops.softmax(logits, dtype=torch.float32).shape
        torch.Size([8, 1000])
    """
    from kernelgate.bundled.log_softmax.model import normalise

    result: Tensor = normalise(input, dim, dtype, False)
    return result


def mean(
    input: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Computes the mean like `torch.mean`, batch-invariantly. Differentiable.

    Args:
        input: A float32, bfloat16 or float16 CUDA tensor.
        dim: The dimension or dimensions to reduce. None reduces all of them.
        keepdim: Whether the reduced dimensions stay in the result, with size 1.
        dtype: If given, the result is that of `input.to(dtype)`.

    Returns:
        The mean over `dim`.

    Raises:
        IndexError: `dim` is out of range.
        RuntimeError: `input` has the wrong dtype or device, or `dim` repeats a dimension.

    Example:
        >>> ops.mean(torch.randn(8, 16, 32, device="cuda"), dim=(1, 2), keepdim=True).shape
        torch.Size([8, 1, 1])
    """
    from kernelgate.bundled.mean.model import reduce

    result: Tensor = reduce(input, dim, keepdim, dtype, True)
    return result


def sum(
    input: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Computes the sum like `torch.sum`, batch-invariantly. Differentiable.

    Args:
        input: A float32, bfloat16 or float16 CUDA tensor.
        dim: The dimension or dimensions to reduce. None reduces all of them.
        keepdim: Whether the reduced dimensions stay in the result, with size 1.
        dtype: If given, the result is that of `input.to(dtype)`.

    Returns:
        The sum over `dim`.

    Raises:
        IndexError: `dim` is out of range.
        RuntimeError: `input` has the wrong dtype or device, or `dim` repeats a dimension.

    Example:
        >>> ops.sum(torch.ones(2, 3, device="cuda"), dim=1).tolist()
        [3.0, 3.0]
    """
    from kernelgate.bundled.mean.model import reduce

    result: Tensor = reduce(input, dim, keepdim, dtype, False)
    return result


def layer_norm(
    input: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Computes a layer norm over the last dimension, batch-invariantly. Differentiable.

    All tensors are CUDA tensors of one dtype: float32, bfloat16 or float16.

    Args:
        input: Shape (..., N).
        weight: Shape (N,). It multiplies the normalised row.
        bias: Shape (N,). It is added last.
        eps: It is added to the variance.

    Returns:
        A tensor with the shape of `input`.

    Raises:
        RuntimeError: A tensor has the wrong dtype, device or shape.

    Example:
        >>> x = torch.randn(8, 768, device="cuda")
        >>> torch.equal(ops.layer_norm(x)[:1], ops.layer_norm(x[:1]))
        True
    """
    from kernelgate.bundled.layer_norm.model import layer_norm as kernel

    result: Tensor = kernel(input, weight, bias, eps)
    return result


def rms_norm(input: Tensor, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    """Computes an RMS norm over the last dimension, batch-invariantly. Differentiable once.

    Both tensors are CUDA tensors of one dtype: float32, bfloat16 or float16.

    Args:
        input: Shape (..., N).
        weight: Shape (N,). It multiplies the normalised row, before that is rounded.
        eps: It is added to the mean square. None means float32's epsilon, as in PyTorch.

    Returns:
        A tensor with the shape of `input`.

    Raises:
        RuntimeError: A tensor has the wrong dtype, device or shape.

    Example:
        >>> x, weight = torch.randn(8, 4096, device="cuda"), torch.ones(4096, device="cuda")
        >>> torch.equal(ops.rms_norm(x, weight, 1e-6)[:1], ops.rms_norm(x[:1], weight, 1e-6))
        True
    """
    from kernelgate.bundled.layer_norm.model import rms_norm as kernel

    result: Tensor = kernel(input, weight, eps)
    return result
