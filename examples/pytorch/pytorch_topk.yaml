# yaml-language-server: $schema=../../specs/schema.json
version: 1
reference: references.py:topk
candidate: torch:topk
init: {largest: true}
inputs:
  x: {shape: [rows, width], normal: {}}
  k: {value: top}
outputs: [values, indices]
judge: any_tied_index  # in bfloat16, most rows have equal values among their largest
dtype: bf16
properties: {cuda_graph: true, compiles: true}
jitter: {rows: 0.25}
trials: 2
domain: {views: true}
tolerance: {atol: 0, rtol: 0}  # the values are copied
work: {bytes: rows * (width * itemsize + top * (itemsize + 8))}
baselines: [eager]
cases:
  small: {sizes: {rows: 5, width: 300, top: 40}, benchmark: false}
  smallest:
    sizes: {rows: 123, width: 1123, top: 7}
    init: {largest: false}
    requires: cuda
    benchmark: false
  experts: {sizes: {rows: 16384, width: 256, top: 8}, requires: cuda}
  sampling: {sizes: {rows: 64, width: 128256, top: 50}, requires: cuda}
