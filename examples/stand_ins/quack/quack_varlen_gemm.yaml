# yaml-language-server: $schema=../../../specs/schema.json
# For the library itself, write
#   candidate: quack.gemm_interface:gemm
version: 1
reference: reference.py:varlen_gemm
candidate: stand_in.py:gemm
dtype: bfloat16
inputs:
  A: {shape: [m, k], normal: {}}
  B: {shape: [groups, k, n], normal: {std: k ** -0.5}}
  bias: {shape: [groups, n], dtype: float32, normal: {}}
  alpha: 1.7
  cu_seqlens_m: {shape: [groups + 1], offsets: {total: m}}
  A_idx: null
  tuned: false
jitter: {m: 0.25}
# The library's rule: at most twice the error of PyTorch's own product, or 1e-5.
tolerance: {atol: 1e-5, rtol: 0, allow_reference_error: true}
trials: 2
cases:
  small: {sizes: &sizes {groups: 3, m: 19, k: 32, n: 24}, benchmark: false}
  gathered:
    sizes: *sizes
    inputs:
      A: {shape: [2 * m, k], normal: {}}
      B: {shape: [groups, k, n], normal: {std: k ** -0.5}, transposed: true}
      A_idx: {shape: [m], dtype: int32, randint: {high: 2 * m, distinct: true}}
      bias: null
    benchmark: false
