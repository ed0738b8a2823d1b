# The deck that an example in the manual is laid over, unless it names another.
inputs:
  image: {shape: [batch, 1, 28, 28]}
  label: {shape: [batch], dtype: i32}

blocks:
  residual:
    - {op: linear, name: up, features: 64}
    - {op: gelu}
    - {op: linear, name: down, features: 16}
    - {op: add, in: [input, down]}

model:
  - {op: flatten, in: image}
  - {op: linear, name: stem, features: 16}
  - {block: residual, name: h, repeat: 4}
  - {op: linear, name: head, features: 10}
  - {op: cross_entropy, name: loss, in: [head, label]}

data:
  batch: 16
  train:
    image: {random: uniform}
    label: {random: 10}

train:
  steps: 2
