# A physics-informed network for Poisson's equation on the unit square,
#
#   -(u_xx + u_yy) = 2 pi^2 sin(pi x) sin(pi y),   u = 0 on the edge.
#
# It learns from the equation and the edge alone, at fresh random points in each step. The exact
# solution, sin(pi x) sin(pi y), serves only the metric `error`: the relative distance in L2.
vars:
  width: 32
  pi: 3.141592653589793

inputs:
  inside: {shape: [batch, 2]}
  along: {shape: [batch, 1]}  # a place on each side

blocks:
  network:
    - {op: mul, name: doubled, in: [input, 2]}
    - {op: sub, in: [doubled, 1]}
    - {op: linear, name: a, features: $width}
    - {op: sin}
    - {op: linear, name: b, features: $width}
    - {op: sin}
    - {op: linear, name: c, features: 1}
  # The derivative along one axis.
  partial:
    - {op: grad, in: [input, inside]}
    - {op: slice, dim: 1, start: $axis, stop: $axis + 1}

model:
  # Each sample has five points: one inside, and one on each side.
  - {op: constant, name: zero, shape: [batch, 1], value: 0}
  - {op: constant, name: one, shape: [batch, 1], value: 1}
  - {op: concat, in: [inside, along, zero, along, one, zero, along, one, along], dim: 1}
  - {op: reshape, shape: [batch, 5, 2]}
  - {block: network, name: net}
  - {op: flatten, name: values}
  - {op: slice, name: u, in: values, dim: 1, stop: 1}
  - {op: slice, name: rim, in: values, dim: 1, start: 1}

  - {block: partial, name: u_x, in: u, with: {axis: 0}}
  - {block: partial, name: u_xx, with: {axis: 0}}
  - {block: partial, name: u_y, in: u, with: {axis: 1}}
  - {block: partial, name: u_yy, with: {axis: 1}}
  - {op: add, name: laplacian, in: [u_xx, u_yy]}

  - {op: mul, in: [inside, $pi]}
  - {op: sin, name: waves}
  - {op: slice, name: wave_x, in: waves, dim: 1, stop: 1}
  - {op: slice, name: wave_y, in: waves, dim: 1, start: 1}
  - {op: mul, name: exact, in: [wave_x, wave_y]}
  - {op: mul, name: source, in: [exact, -2 * $pi * $pi]}
  - {op: mse, name: equation, in: [laplacian, source]}
  - {op: mse, name: edge, in: [rim, 0]}

  - {op: mse, name: miss, in: [u, exact]}
  - {op: mse, name: size, in: [exact, 0]}
  - {op: div, in: [miss, size]}
  - {op: sqrt, name: error}

data:
  batch: 256
  train: &points {inside: {random: uniform}, along: {random: uniform}}
  test: *points

train:
  steps: 2000
  loss: {equation: 1, edge: 100}
  metrics: [error]
  optimizer: {kind: adam, lr: 1e-2}
  schedule: {kind: cosine, warmup: 50}

output:
  log_every: 200
