# A text classifier on sequences of one length. bench/peers/lstm_torch.py is its twin.
vars: {batch: 64, time: 100, width: 256, layers: 1, bidirectional: false}

inputs:
  words: {shape: [batch, $time], dtype: i32}
  label: {shape: [batch], dtype: i64}

model:
  - {op: embedding, in: words, rows: 2000, features: $width}
  - {op: lstm, features: $width, layers: $layers, bidirectional: $bidirectional}
  - {op: sequence_pool, mode: mean}
  - {op: linear, name: logits, features: 10}
  - {op: cross_entropy, name: loss, in: [logits, label]}

data:
  batch: $batch
  train: {words: {random: 2000}, label: {random: 10}}

train:
  steps: 20
  optimizer: {kind: sgd, lr: 0.1}

parallel:
  mesh: {dp: rest}
  data: dp
