# yaml-language-server: $schema=../../specs/schema.json
version: 1
reference: fla_layers.py:rotary
candidate: fla.modules.rotary:rotary_embedding
inputs:
  x: {shape: [1, tokens, heads, dim], normal: {}}
  # Unrelated values show a wrong row or column better than real angles do. The number of rows is a
  # constant of the kernel, so it does not follow `tokens`.
  cos: {shape: [positions, turned // 2], uniform: {low: -1, high: 1}}
  sin: {shape: [positions, turned // 2], uniform: {low: -1, high: 1}}
  interleaved: false
  seqlen_offsets: {shape: [seqs], dtype: int32, randint: {high: 32}}
  cu_seqlens: {shape: [seqs + 1], offsets: {total: tokens}}
jitter: {tokens: 0.25}
domain: {views: {x: padded_rows}}
properties: {differentiable: [x]}
tolerance:
  dtypes:
    float32: {relative_rms: 1e-5}  # the bound of the library's tests
    bfloat16: {steps: 1}  # they apply that bound to a reference that is rounded too
trials: 2
baselines: [eager]
work: {bytes: 2 * tokens * heads * dim * itemsize}
cases:
  small:
    sizes: {seqs: 2, tokens: 9, heads: 2, dim: 16, turned: 12, positions: 64}
    benchmark: false
  packed: &checked
    sizes: {seqs: 5, tokens: 200, heads: 32, dim: 128, turned: dim, positions: 8192}
    dtype: bfloat16
    requires: cuda
    benchmark: false
  timed:
    <<: *checked
    sizes: {seqs: 4, tokens: 8000, heads: 32, dim: 128, turned: dim, positions: 8192}
    jitter: {tokens: 0}
    benchmark: true
  sweep:
    sizes: {seqs: 4, tokens: 2048, heads: 4, positions: 4096}
    inputs: {seqlen_offsets: 7}
    matrix:
      "dim, turned": [[128, 48], [256, 256]]
      interleaved: [false, true]
      dtype: [fp32, bf16]
    requires: cuda
    suites: [nightly]
    benchmark: false
  too_wide:
    sizes: {seqs: 2, tokens: 9, heads: 1, dim: 16, turned: 32, positions: 64}
    raises: AssertionError
