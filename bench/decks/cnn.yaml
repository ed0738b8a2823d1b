# Two convolutions with batch norm on 28 x 28 pictures. Passes over memory weigh as much as products.
inputs:
  picture: {shape: [batch, 1, 28, 28], dtype: f32}
  class: {shape: [batch], dtype: i64}

blocks:
  halve:
    - {op: conv, channels: $channels, kernel: 3, padding: 1}
    - {op: batch_norm}
    - {op: relu}
    - {op: max_pool, kernel: 2}

model:
  - {block: halve, name: first, in: picture, with: {channels: 32}}
  - {block: halve, name: second, with: {channels: 64}}
  - {op: flatten}
  - {op: linear, name: hidden, features: 128}
  - {op: relu}
  - {op: linear, name: scores, features: 10}
  - {op: cross_entropy, name: loss, in: [scores, class]}

data:
  batch: 128
  train: {picture: {random: normal}, class: {random: 10}}

train: {steps: 50, optimizer: {kind: adamw, lr: 1e-4}}
