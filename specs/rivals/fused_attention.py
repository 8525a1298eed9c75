"""PyTorch's fused attention, held to one back end: cuDNN, or FlashAttention 2."""

from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention


class Cudnn(nn.Module):
    """Causal attention without a mask, for one query or for as many queries as keys."""

    back_end = SDPBackend.CUDNN_ATTENTION

    def forward(self, q: Tensor, k: Tensor, v: Tensor, *_: None, **__: None) -> Tensor:
        with sdpa_kernel(self.back_end):
            return scaled_dot_product_attention(q, k, v, is_causal=q.shape[2] > 1, enable_gqa=True)


class Flash(Cudnn):
    back_end = SDPBackend.FLASH_ATTENTION
