# yaml-language-server: $schema=../../../specs/schema.json
# For the library itself, write
#   candidate: quack.topk:topk
version: 1
reference: reference.py:topk
candidate: stand_in.py:topk
inputs:
  x: {shape: [rows, n], normal: {}}
  k: 16
outputs: [values, indices]
judge: any_tied_index
jitter: {rows: 0.25}
# For float32 the library allows an rtol of 5e-4, at which `audit` finds that TF32 values would pass.
tolerance: {atol: 1e-3, rtol: 5e-5, dtypes: {bfloat16: {atol: 1e-2, rtol: 1e-2}}}
trials: 2
cases:
  ties: {sizes: {rows: 7, n: 128}, dtype: bfloat16, benchmark: false}
  gradient:  # with ties, the gradient would depend on which index was chosen
    sizes: {rows: 7, n: 64}
    inputs:
      x: {shape: [rows, n], randint: {low: -8000, high: 8000, distinct: true}}
    differentiable: [x]
    benchmark: false
  no_power_of_two: {sizes: {rows: 7, n: 48}, raises: AssertionError}
