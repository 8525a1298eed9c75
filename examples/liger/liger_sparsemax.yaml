# yaml-language-server: $schema=../../specs/schema.json
version: 1
reference: activations.py:sparsemax
candidate: liger_kernel.transformers.functional:liger_sparsemax
# Only float32, as in the library's tests: in 16 bits, values often equal the threshold, where
# there is no gradient.
init: {dim: -1}
inputs:
  x: {shape: [batch, rows, width], normal: {}}
properties: {differentiable: [x]}
jitter: {batch: 0.25}
trials: 2
domain:
  views: {x: [strided, transposed]}
  nan: false  # the rest of a row with a NaN stays finite
work: {bytes: 2 * batch * rows * width * itemsize}
baselines: [eager]
cases:
  small: {sizes: {batch: 2, rows: 3, width: 41}, benchmark: false}
  odd:
    sizes: {batch: 3, rows: 23, width: 37}
    matrix: {dim: [-1, 1]}
    requires: cuda
    benchmark: false
  wide:  # among so many values, one may be within rounding of the threshold
    {sizes: {batch: 4, rows: 512, width: 4096}, differentiable: [], requires: cuda}
