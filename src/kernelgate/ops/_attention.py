"""Attention whose bits do not depend on the batch, the padding, or how a sequence is cut."""

from torch import Tensor


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    causal: bool = False,
    window: int | None = None,
    scale: float | None = None,
    origins: Tensor | None = None,
    query_offsets: Tensor | None = None,
    key_offsets: Tensor | None = None,
    key_lengths: Tensor | None = None,
    page_table: Tensor | None = None,
) -> Tensor:
    """Computes `softmax(scale * q @ k.mT + mask) @ v`, with the same bits in prefill and decode.

    `q`, `k` and `v` are CUDA tensors of one dtype: float32, bfloat16 or float16. The other tensors
    but `mask` are int32. Differentiable once in `q`, `k`, `v` and `mask`, except with pages.

    Args:
        q: Shape (B, H, Q, D), or (tokens, H, D) with `query_offsets`.
        k: Shape (B, G, K, D), where G divides H. It is (tokens, G, D) with `key_offsets`, and
            (pages, G, page size, D) with `page_table`.
        v: Like `k`, with any last size E.
        mask: Broadcasts to (B, H, Q, K). Either true where a key is seen, or in the dtype of `q`
            and added to the scores. It cannot be used with offsets or pages.
        causal: Whether a query sees no later key. The last query is at the last key.
        window: With `causal`, how many keys a query sees, counting its own.
        scale: By default 1 / sqrt(D).
        origins: Shape (B,). The index in `k` of each sequence's first token, which is negative if
            a cache has dropped it. It changes only the rounding. By default it is the first key
            that `mask` shows to any query, or 0.
        query_offsets: Shape (B + 1,). Where each sequence starts in `q`, from 0, and the end.
        key_offsets: The same for `k` and `v`.
        key_lengths: Shape (B,). How many of each sequence's keys are in use.
        page_table: Shape (B, pages of a sequence). Needs `key_lengths`.

    Returns:
        A tensor like `q`, whose last size is E. A query that sees no key gives zeros.

    Raises:
        RuntimeError: A tensor has the wrong dtype, device or shape, or the options conflict.

    Example:
        >>> q, k, v = torch.randn(3, 2, 8, 100, 64, device="cuda", dtype=torch.bfloat16)
        >>> decoded = ops.attention(q[:, :, -1:], k, v, causal=True)
        >>> torch.equal(decoded, ops.attention(q, k, v, causal=True)[:, :, -1:])
        True
    """
    from kernelgate.bundled.attention.model import attention as kernel

    layout = query_offsets, key_offsets, key_lengths, page_table
    result: Tensor = kernel(q, k, v, mask, causal, window, scale, origins, *layout)
    return result
