# Two large products on 2,048 rows, with little else: the closest that a model gets to the limit.
inputs:
  rows: {shape: [batch, 512, 1024], dtype: f32}
  target: {shape: [batch, 512, 1], dtype: f32}

model:
  - {op: layer_norm, in: rows}
  - {op: linear, name: widen, features: 4096}
  - {op: gelu}
  - {op: linear, name: narrow, features: 1024}
  - {op: linear, name: guess, features: 1}
  - {op: mse, name: loss, in: [guess, target]}

data:
  batch: 4
  train: {rows: {random: normal}, target: {random: normal}}

train: {steps: 12, optimizer: {kind: adamw, lr: 1e-4}}
