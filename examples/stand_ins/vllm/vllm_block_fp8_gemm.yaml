# yaml-language-server: $schema=../../../specs/schema.json
# For the library itself, write
#   candidate: vllm.model_executor.layers.quantization.utils.fp8_utils:w8a8_triton_block_scaled_mm
version: 1
reference: reference.py:block_scaled_mm
candidate: stand_in.py:w8a8_triton_block_scaled_mm
inputs:
  A: {shape: [m, k], dtype: float8_e4m3fn, uniform: {low: -448, high: 448}}
  B: {shape: [n, k], dtype: float8_e4m3fn, uniform: {low: -448, high: 448}}
  As: {shape: [m, "cdiv(k, 128)"], uniform: {high: 0.01}}
  Bs: {shape: ["cdiv(n, 128)", "cdiv(k, 128)"], uniform: {high: 0.01}}
  block_size: [128, 128]
  output_dtype: {value: {dtype: bfloat16}}
jitter: {m: 0.25, k: 0.25}
# The library's bound on the error's norm is 0.001, from a result that is itself rounded to
# bfloat16. That rounding alone is 0.0017 from the truth.
tolerance: {relative_rms: 0.003}
trials: 2
cases:
  small: {sizes: {m: 7, n: 136, k: 300}, benchmark: false}
