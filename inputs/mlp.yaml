# A two-layer network learns to imitate a frozen random one. It reads no files, so it is the deck
# for trying a new machine or a layout.
vars:
  width: 64
  hidden: 512

inputs:
  x: {shape: [batch, $width], dtype: f32}

model:
  - {op: linear, name: teacher_up, in: x, features: 16, init: {normal: 0.125}}
  - {op: tanh}
  - {op: linear, name: teacher_down, features: 8, init: {normal: 0.4}}

  - {op: linear, name: up, in: x, features: $hidden}
  - {op: gelu, name: act}
  - {op: linear, name: down, features: $width}
  - {op: linear, name: head, features: 8}
  - {op: mse, name: loss, in: [head, teacher_down]}

data:
  batch: 128
  train:
    x: {random: normal}

train:
  steps: 1000
  optimizer: {kind: adamw, lr: 3e-3}
  schedule: {kind: cosine, warmup: 20}
  params:
    teacher_*.*: {frozen: true}

output:
  log_every: 100
