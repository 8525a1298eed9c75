# yaml-language-server: $schema=../../../specs/schema.json
# For the library itself, write
#   candidate: vllm._custom_ops:scaled_int8_quant
version: 1
reference: reference.py:int8_quant
candidate: stand_in.py:scaled_int8_quant
dtype: float16
inputs:
  input: {shape: [tokens, hidden], uniform: {low: -300, high: 700}}
  scale: null
  symmetric: true
# The outputs have no names, because the third is a tensor in one case and None in the others.
jitter: {tokens: 0.25}
tolerance: {atol: 1e-5, rtol: 1.3e-6, outputs: {output0: {steps: 1}}}
trials: 2
cases:
  dynamic: {sizes: &sizes {tokens: 7, hidden: 67}, benchmark: false}
  static:
    sizes: *sizes
    inputs:
      scale: {shape: [1], dtype: float32, uniform: {low: 0.1, high: 2.1}}
    benchmark: false
  zero_point:
    sizes: *sizes
    inputs: {symmetric: false}
    tolerance: {outputs: {output0: {steps: 2}, output2: {steps: 1}}}
    benchmark: false
