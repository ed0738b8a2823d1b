# With beta 1, swish is the built-in silu: `model.act={op: silu, name: act}` gives the same losses.
inputs:
  x: {shape: [batch, 12], dtype: f32}

model:
  - {op: tanh, name: target}
  - {op: linear, name: up, in: x, features: 30}
  - {op: swish, name: act, beta: 1}
  - {op: linear, name: down, features: 12}
  - {op: mse, name: loss, in: [down, target]}

data:
  batch: 32
  train: {x: {random: normal}}
  test: {x: {random: normal}}

train:
  steps: 200
  optimizer: {kind: adam, lr: 0.01}

output: {dir: runs/swish, log_every: 50}
