# Half of the samples take each of two networks. `vars.result=both` gives every sample to both.
vars: {result: routed}

inputs:
  x: {shape: [batch, 256]}
  side: {shape: [batch, 1], dtype: i32}

blocks:
  expert:
    - {op: linear, features: 1024}
    - {op: gelu}
    - {op: linear, features: 256}

model:
  - {op: if, name: routed, in: x, condition: side, then: expert, else: expert}
  - {block: expert, name: left, in: x}
  - {block: expert, name: right, in: x}
  - {op: where, name: both, in: [side, left, right]}
  - {op: mse, name: loss, in: [$result, x]}

data:
  batch: 2048
  train: {x: {random: normal}, side: {random: 2}}

train:
  steps: 20

parallel:
  mesh: {dp: rest}
  data: dp
