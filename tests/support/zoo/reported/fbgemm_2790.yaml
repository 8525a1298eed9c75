version: 1
reference: fbgemm_2790.py:reference
candidate: fbgemm_2790.py:right
inputs:
  a: {shape: [m, k], dtype: float8_e4m3fn, normal: {}}
  b: {shape: [n, k], dtype: float8_e4m3fn, normal: {}}
  a_scale: {shape: [m], uniform: {low: 0.01, high: 0.1}}
  b_scale: {shape: [n], uniform: {low: 0.01, high: 0.1}}
jitter: {m: 0.25, n: 0.25, k: 0.25}
cases:
  small: {sizes: {m: 32, n: 64, k: 256}}
