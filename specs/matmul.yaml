# yaml-language-server: $schema=schema.json
version: 1
reference: matmul.py
candidate: ../kernels/matmul/model.py
inputs:
  a: {shape: [m, k], normal: {}}
  b: {shape: [k, n], python: weights, transposed: true}
  bias: {shape: [n], normal: {}}
jitter: {m: 0.25, n: 0.25, k: 0.25}
domain:
  views: true
  zero_rows: true
  outliers: true
  large_offset: true
  large_values: true
  ties: true
  nan: true
  empty_batch: true
  kept_gradients: true
  second_backward: true
  some_gradients: true
  tiny_values: true
  large_sizes: true
  wide_strides: true
tolerance:
  atol: 5e-5
  rtol: 1e-5
  # Two roundings, the first of a product of up to 4 that the bias may then cancel.
  dtypes: {bfloat16: {atol: 2e-2, rtol: 8e-3}, float16: {atol: 2.5e-3, rtol: 1e-3}}
  gradients: {atol: 1e-4, rtol: 1e-4}
properties: {batch_invariant: m}
rivals:
  cublaslt: rivals/cublaslt.py:Matmul
  batch_invariant_ops: rivals/thinking_machines.py:Matmul
baselines: [eager, cublaslt, batch_invariant_ops]
work: {bytes: (m * k + k * n + m * n) * itemsize, operations: 2 * m * n * k}
cases:
  odd: &checked
    sizes: {m: 199, n: 1128, k: 333}
    differentiable: [a, b, bias]
    benchmark: false
  odd_bf16: {<<: *checked, dtype: bfloat16, differentiable: []}
  odd_fp16: {<<: *checked, dtype: float16, differentiable: []}
  batched:
    sizes: {batch: 12, m: 77, n: 136, k: 64}
    dtype: bfloat16
    inputs:
      a: {shape: [batch, m, k], normal: {}}
      b: {shape: [batch, k, n], python: weights}
    batch_invariant: [batch, m]
    benchmark: false
  # All terms are positive, so one float32 sum over all of K would lose the later ones.
  long: &long
    sizes: {m: 3, n: 2, k: 1048576}
    inputs:
      a: {shape: [m, k], uniform: {}}
      b: {shape: [k, n], uniform: {}, transposed: true}
      bias: null
    trials: 2
    needs_gpu: true
    benchmark: false
  long_dot: {<<: *long, sizes: {m: 1, n: 1, k: 1048576}}
  long_bf16: {<<: *long, sizes: {m: 3, n: 2, k: 4194304}, dtype: bfloat16}
  long_dot_fp16: {<<: *long, sizes: {m: 1, n: 1, k: 131072}, dtype: float16}
  few_tiles: {<<: *checked, sizes: {m: 9, n: 40, k: 5000}, differentiable: [], needs_gpu: true}
  empty: {sizes: {m: 0, n: 8, k: 8}, trials: 1, benchmark: false}
  no_depth: {sizes: {m: 5, n: 8, k: 0}, trials: 1, benchmark: false}

  bf16_m1: &bf16
    sizes: {m: 1, n: 4096, k: 4096}
    dtype: bfloat16
    inputs: {bias: null}
    trials: 2
    needs_gpu: true
  bf16_m16: {<<: *bf16, sizes: {m: 16, n: 4096, k: 4096}}
  bf16_m64: {<<: *bf16, sizes: {m: 64, n: 4096, k: 4096}}
  bf16_m512: {<<: *bf16, sizes: {m: 512, n: 4096, k: 4096}}
  bf16_deep: {<<: *bf16, sizes: {m: 16, n: 4096, k: 14336}, suites: [nightly]}
  bf16_narrow: {<<: *bf16, sizes: {m: 16, n: 1024, k: 4096}}
  bf16_cube4096: {<<: *bf16, sizes: {m: 4096, n: 4096, k: 4096}}
  bf16_cube8192: {<<: *bf16, sizes: {m: 8192, n: 8192, k: 8192}, suites: [nightly]}

  # Neither rival applies: the split-K switch is for 16 bits, and batch_invariant_ops uses TF32.
  fp32_m1: &fp32 {<<: *bf16, dtype: float32, baselines: [eager]}
  fp32_m16: {<<: *fp32, sizes: {m: 16, n: 4096, k: 4096}}
  fp32_m64: {<<: *fp32, sizes: {m: 64, n: 4096, k: 4096}}
  fp32_m512: {<<: *fp32, sizes: {m: 512, n: 4096, k: 4096}}
  fp32_deep: {<<: *fp32, sizes: {m: 16, n: 4096, k: 14336}, suites: [nightly]}
  fp32_narrow: {<<: *fp32, sizes: {m: 16, n: 1024, k: 4096}, suites: [nightly]}
  fp32_cube4096: {<<: *fp32, sizes: {m: 4096, n: 4096, k: 4096}}
  fp32_cube8192: {<<: *fp32, sizes: {m: 8192, n: 8192, k: 8192}, suites: [nightly]}

  fp32_dot: &dot
    <<: *long
    sizes: {m: 1, n: 1, k: 16777216}
    benchmark: true
    baselines: [eager]
    suites: [nightly]
  bf16_dot: {<<: *dot, dtype: bfloat16}

  # These launch the kernels that no case above does. Each size is one at which Hopper takes a tile.
  tiles: &tiles
    matrix:
      dtype: [bf16, fp16]
      "m, n, k":
        - [8, 40, 72]
        - [8, 2312, 200]
        - [8, 8456, 72]
        - [8, 16904, 72]
        - [72, 4360, 1032]
        - [72, 8456, 72]
        - [136, 40, 72]
        - [136, 6408, 72]
        - [136, 8456, 72]
        - [136, 11272, 72]
        - [264, 8456, 72]
        - [264, 11272, 72]
        - [264, 20232, 72]
        - [392, 4872, 72]
        - [1032, 19720, 72]  # in pairs of blocks
    trials: 1
    needs_gpu: true
    benchmark: false
    suites: [nightly]
  float32_tiles: &float32_tiles
    <<: *tiles
    matrix:
      "m, n, k":
        - [8, 16392, 64]
        - [24, 10248, 64]
        - [40, 6152, 64]
        - [136, 10248, 64]
        - [200, 7176, 64]
        - [1544, 2056, 64]
  a_by_columns: {<<: *float32_tiles, inputs: {a: &by_columns {shape: [m, k], normal: {}, transposed: true}}}
  b_by_rows: {<<: *float32_tiles, inputs: {b: &by_rows {shape: [k, n], python: weights}}}
  both_turned: {<<: *float32_tiles, inputs: {a: *by_columns, b: *by_rows}}
  narrow_b_by_rows:
    <<: *tiles
    matrix: {"m, n, k": [[4, 1024, 256], [64, 512, 256]]}
    inputs: {b: *by_rows}
