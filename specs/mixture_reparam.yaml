# yaml-language-server: $schema=schema.json
version: 1
reference: mixture_reparam.py
candidate: ../kernels/mixture_reparam/model.py
init: {latent_dim: dim, num_components: components}
state:
  logits: {normal: {}}
inputs:
  # So far apart that z tells which component was drawn, as the gradient check needs.
  mu: {shape: [batch, components, dim], normal: {std: 4}}
  log_var: {shape: [batch, components, dim], normal: {std: 0.5}}
outputs: [z, log_q]
jitter: {batch: 0.25, dim: 0.25}
domain:
  views: true
  empty_batch: true
tolerance: {atol: 1e-4, rtol: 1e-5, gradients: {atol: 1e-4, rtol: 1e-4}}
properties:
  stochastic: {replay: replay, uniforms: uniforms}
  differentiable: [mu, log_var, logits]
cases:
  small: {sizes: {batch: 512, components: 4, dim: 64}}
  large: {sizes: {batch: 65536, components: 8, dim: 128}, trials: 2, needs_gpu: true}
  overlapping:  # every component adds to the density
    sizes: {batch: 4099, components: 11, dim: 5}
    inputs:
      mu: {shape: [batch, components, dim], normal: {std: 0.5}}
    differentiable: []
    benchmark: false
  lowest_logits:  # as when a mask fills all of them with float32's least value
    sizes: {batch: 1021, components: 3, dim: 5}
    state: {logits: {constant: -3.4e38}}
    differentiable: []
    benchmark: false
  one_gaussian: &one
    sizes: {batch: 1021, components: 1, dim: 33}
    state: {logits: null}
    inputs:
      mu: {shape: [batch, dim], normal: {}}
      log_var: {shape: [batch, dim], uniform: {low: -8, high: 8}}
    differentiable: [mu, log_var]
    benchmark: false
  one_packed: {<<: *one, sizes: {batch: 1021, components: 1, dim: 32}, needs_gpu: true}
  one_long: {<<: *one, sizes: {batch: 19, components: 1, dim: 5001}, trials: 2, needs_gpu: true}
  long:  # odd rows too long for shared memory
    sizes: {batch: 19, components: 5, dim: 1501}
    trials: 2
    needs_gpu: true
    benchmark: false
  empty: {sizes: {batch: 0, components: 3, dim: 8}, trials: 1, benchmark: false}
