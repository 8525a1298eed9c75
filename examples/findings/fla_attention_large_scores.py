"""fla-core 0.6.2: parallel_attn gives NaN for very large scores, where PyTorch is finite.

It needs a GPU.
"""

import torch
from fla.ops.attn import parallel_attn
from torch.nn.attention import SDPBackend, sdpa_kernel

torch.manual_seed(0)
q, k, v = torch.randn(3, 1, 512, 2, 128, device="cuda", dtype=torch.bfloat16)
for size in (1e2, 1e4, 1e6):
    with sdpa_kernel(SDPBackend.MATH):
        query, key, value = (x.transpose(1, 2) for x in (q * size, k * size, v))
        theirs = torch.nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
    lost = [int(o.isnan().sum()) for o in (theirs, parallel_attn(q * size, k * size, v))]
    print(f"q and k of about {size:.0e}: {lost[0]} NaN for PyTorch and {lost[1]} for fla")
assert lost == [0, 0]
