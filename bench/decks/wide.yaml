# 34 million weights and only 32 rows. Memory bandwidth bounds a step, and exchanging gradients
# would cost more than computing them, so the hidden features are split in place of the batch.
inputs:
  rows: {shape: [batch, 2048], dtype: f32}
  target: {shape: [batch, 1], dtype: f32}

model:
  - {op: layer_norm, in: rows}
  - {op: linear, name: widen, features: 8192}
  - {op: gelu}
  - {op: linear, name: narrow, features: 2048}
  - {op: linear, name: guess, features: 1}
  - {op: mse, name: loss, in: [guess, target]}

data:
  batch: 32
  train: {rows: {random: normal}, target: {random: normal}}

train: {steps: 30, optimizer: {kind: adamw, lr: 1e-4}}

parallel:
  mesh: {mp: rest}
  shard:
    widen.weight: [mp, _]
    narrow.weight: [_, mp]
