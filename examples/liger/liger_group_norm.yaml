# yaml-language-server: $schema=../../specs/schema.json
version: 1
reference: norms.py:group_norm
candidate: liger_kernel.transformers.functional:liger_group_norm
init: {num_channels: channels, num_groups: groups, eps: 1e-6}
inputs:
  x: {shape: [batch, channels, length], normal: {}}
  weight: {shape: [channels], normal: {mean: 1, std: 0.5}}
  bias: {shape: [channels], normal: {}}
properties: {differentiable: [x, weight, bias]}
jitter: {batch: 0.25}
trials: 2
domain:
  views: {x: [strided, transposed]}
  large_offset: false  # see ../findings/liger_group_norm_large_mean.py
  ties: false  # the same fault, in a group whose values are all equal
  empty_batch: false  # it raises
work: {bytes: 2 * batch * channels * length * itemsize, operations: 7 * batch * channels * length}
baselines: [eager]
cases:
  small: {sizes: {batch: 2, channels: 6, groups: 2, length: 11}, benchmark: false}
  shifted:  # the mean cannot be much larger: see ../findings/liger_group_norm_large_mean.py
    sizes: {batch: 2, channels: 6, groups: 2, length: 11}
    inputs: {x: {shape: [batch, channels, length], normal: {mean: 3}}}
    benchmark: false
  odd:
    sizes: {batch: 3, channels: 63, length: 37}
    matrix: {groups: [1, 63]}
    requires: cuda
    benchmark: false
  half:  # the library's tests promise only the forward pass in 16 bits
    sizes: {batch: 3, channels: 63, groups: 21, length: 37}
    dtype: bf16
    differentiable: []
    requires: cuda
    benchmark: false
  images: {sizes: {batch: 64, channels: 512, groups: 32, length: 256}, requires: cuda}
