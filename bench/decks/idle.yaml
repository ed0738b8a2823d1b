# Next to no model: what a rank holds for this is the cost of the program, MPI and the libraries.
inputs:
  x: {shape: [batch, 4], dtype: f32}

model:
  - {op: linear, name: echo, in: x, features: 4}
  - {op: mse, name: loss, in: [echo, x]}

data:
  batch: 8
  train: {x: {random: normal}}

train: {steps: 2, optimizer: {kind: adamw, lr: 1e-4}}
