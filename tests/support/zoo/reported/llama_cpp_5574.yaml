version: 1
reference: llama_cpp_5574.py:reference
candidate: llama_cpp_5574.py:right
inputs:
  dst: {shape: [rows, cols], constant: 0}
  x: {shape: [rows, cols], normal: {}}
  mask: {shape: [rows, cols], uniform: {low: -1, high: 1}}
  pos: {value: null}
  scale: 0.125
  slope: 0.0
in_place: [dst]
jitter: {rows: 0.25, cols: 0.25}
cases:
  plain: {sizes: {rows: 16, cols: 64}}
  alibi:
    sizes: {rows: 16, cols: 64}
    inputs: {pos: {shape: [cols], uniform: {high: cols}}, slope: 0.0625}
