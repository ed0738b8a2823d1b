# A click model: 26 ids for each sample, drawn evenly from the whole table, and a small network.
vars: {rows: 1e5, sparse: true}

inputs:
  ids: {shape: [batch, 26], dtype: i32}
  click: {shape: [batch, 1], dtype: f32}

model:
  - {op: embedding, name: table, in: ids, rows: $rows, features: 32, sparse: $sparse, init: {constant: 0.01}}
  - {op: flatten}
  - {op: linear, features: 512}
  - {op: relu}
  - {op: linear, features: 256}
  - {op: relu}
  - {op: linear, name: logit, features: 1}
  - {op: bce_with_logits, name: loss, in: [logit, click]}

data:
  batch: 512
  train: {ids: {random: $rows}, click: {random: 2}}

train:
  steps: 100

parallel:
  mesh: {dp: rest}
  data: dp
