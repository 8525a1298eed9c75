"""fla-core 0.6.2: a decoding step silently leaves a convolution cache unchanged if it is a view.

`ShortConvolution.forward` says that single-token calls without autograd update `cache` in place.
`causal_conv1d_update` first makes its arguments contiguous, so it updates a copy. The caller's
cache keeps its old values, and the next step is wrong unless it is given the returned cache.

Run it on a GPU, or with TRITON_INTERPRET=1. It exits 1 while the fault is there.
"""

import torch
from fla.modules import ShortConvolution
from fla.modules.causal_conv1d.ops import causal_conv1d_update_kernel

device = "cuda" if torch.cuda.is_available() else "cpu"
del causal_conv1d_update_kernel.fn.configs[1:]  # autotuning needs a GPU

torch.manual_seed(0)
conv = ShortConvolution(8, 4, device=device)
pool = torch.randn(2, 3, 8, 4, device=device)  # [sequences, layers, channels, width]
view, dense = pool[:, 0], pool[:, 0].clone()

with torch.no_grad():
    for step, x in enumerate(torch.randn(2, 2, 1, 8, device=device)):
        from_view, from_dense = (conv(x, cache=cache)[0] for cache in (view, dense))
        print(f"step {step}: the outputs differ by {(from_view - from_dense).abs().max():.3g}")

raise SystemExit(0 if torch.equal(view, dense) else "the view was not updated")
