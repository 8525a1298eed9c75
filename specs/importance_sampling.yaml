# yaml-language-server: $schema=schema.json
version: 1
reference: importance_sampling.py
candidate: ../kernels/importance_sampling/model.py
init: {dim: dim, num_components: components}
state:
  q_mu: {normal: {std: 0.5}}
  q_std: {uniform: {low: 2.5, high: 3.5}}
  mix_weights: {uniform: {low: 0.1, high: 1}}
  mix_mus: {normal: {std: 2}}
  mix_stds: {uniform: {low: 0.8, high: 1.25}}
inputs:
  samples: {shape: [samples, dim], python: from_proposal}
outputs: [mean, ess]
jitter: {samples: 0.25, dim: 0.25}
domain:
  views: true
  zero_rows: [samples]
  outliers: [samples]
  ties: [samples]
  nan: [samples]
  wide_strides: true
# A log-weight is a sum in the hundreds, so float32 leaves each weight about 1e-4 of error.
tolerance: {atol: 1e-3, rtol: 1e-4, outputs: {ess: {atol: 0, rtol: 5e-4}}}
properties: {deterministic: true}
cases:
  small: {sizes: {samples: 4096, dim: 16, components: 3}}
  long: {sizes: {samples: 4194304, dim: 16, components: 3}, needs_gpu: true}
  wide: {sizes: {samples: 1048576, dim: 128, components: 8}, needs_gpu: true}
  # Above, a few samples take all the weight. With the target near the proposal, all of them count.
  near:
    sizes: {samples: 5003, dim: 100, components: 8}
    state: &near
      mix_mus: {python: means_near_proposal}
      mix_stds: {python: stds_near_proposal}
    benchmark: false
  many_components:
    sizes: {samples: 1021, dim: 301, components: 11}
    state: *near
    benchmark: false
  few:  # so few that one sample left out shows
    sizes: {samples: 37, dim: 7, components: 5}
    state: *near
    tolerance: {outputs: {ess: {atol: 0, rtol: 1e-4}}}  # the one above would pass TF32
    benchmark: false
  sharp:  # log-weights near -1e10, where float32 is 1024 apart
    sizes: {samples: 64, dim: 256, components: 3}
    state:
      q_mu: {constant: 0}
      q_std: {constant: 1}
      mix_mus: {normal: {}}
      mix_stds: {constant: 1e-4}
    benchmark: false
  far_proposal:  # the samples lie at the target, a million of its deviations from the proposal
    sizes: {samples: 1021, dim: 7, components: 3}
    state:
      q_mu: {constant: 1e6}
      q_std: {constant: 1e6}
      mix_mus: {normal: {std: 0.3}}
    inputs:
      samples: {shape: [samples, dim], normal: {}}
    benchmark: false
  one_sample: {sizes: {samples: 1, dim: 1, components: 1}, trials: 2, benchmark: false}
  general:  # past the sizes whose parameters stay in registers
    sizes: {samples: 131072, dim: 256, components: 16}
    state: *near
    needs_gpu: true
    suites: [nightly]

  # These launch the kernels that no case above does.
  dim16: &rest
    sizes: {samples: 5003, dim: 16, components: 7}
    state: *near
    needs_gpu: true
    benchmark: false
  dim32: {<<: *rest, sizes: {samples: 5003, dim: 32, components: 7}}
  dim128: {<<: *rest, sizes: {samples: 5003, dim: 128, components: 3}}
  many:
    <<: *rest
    sizes: {samples: 5003, components: 11}
    matrix: {dim: [2, 3, 7, 14, 28, 56, 100]}
  long_rows:  # teams of several warps, and then rows too long for shared memory
    <<: *rest
    sizes: {samples: 67}
    matrix: {dim: [1001, 5001, 9001], components: [2, 4, 6]}
    trials: 2
