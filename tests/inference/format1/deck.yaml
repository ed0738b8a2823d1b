inputs:
  x: {shape: [batch, 3], dtype: f32}
  label: {shape: [batch], dtype: i64}
model:
  - {op: linear, name: up, in: x, features: 4, bias: false}
  - {op: batch_norm, name: norm}
  - {op: tanh}
  - {op: dropout, p: 0.25}
  - {op: linear, name: logits, features: 2}
  - {op: cross_entropy, name: loss, in: [logits, label]}
data:
  batch: 6
  train: {x: {random: normal}, label: {random: 2}}
train:
  steps: 6
  optimizer: {kind: adamw, lr: 0.05}
  schedule: {kind: cosine}
output: {dir: run, checkpoint_every: 2}
