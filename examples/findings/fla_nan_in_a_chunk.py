"""fla-core 0.6.2: in the chunked operators, one NaN reaches the earlier tokens of its chunk.

The causal mask is a product with zeros, which keeps a NaN. It needs a GPU.
"""

import torch
from fla.ops.gated_delta_rule import chunk_gated_delta_rule
from fla.ops.gla import chunk_gla

torch.manual_seed(0)
q, k, v = torch.randn(3, 1, 100, 1, 64, device="cuda", dtype=torch.float16)
g, beta = -0.1 * torch.rand_like(k), torch.rand_like(k[..., 0])
v[0, 40, 0, 0] = torch.nan
outputs = {
    "chunk_gla": chunk_gla(q, k, v, g)[0],
    "chunk_gated_delta_rule": chunk_gated_delta_rule(
        q, k, v, g[..., 0], beta, use_qk_l2norm_in_kernel=True
    )[0],
}
early = {name: int(o[0, :40].isnan().sum()) for name, o in outputs.items()}
print(f"NaN before token 40: {early}")
assert not any(early.values())
