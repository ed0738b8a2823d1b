# Tells from its words which of six files of Debian's fortunes a saying is in. The build writes
# corpus/topics.h5, in which a word is a hash below 16384.
vars:
  file: corpus/topics.h5
  width: 64

inputs:
  words: {shape: [batch, 128], dtype: i32, ragged: true}
  file: {shape: [batch], dtype: i32}

model:
  - {op: embedding, name: embed, in: words, rows: 16384, features: $width, sparse: true, init: {normal: 0.1}}
  - {op: dropout, p: 0.5}
  - {op: lstm, name: lstm, features: $width, bidirectional: true}
  - {op: sequence_pool, mode: max}
  - {op: dropout, p: 0.5}
  - {op: linear, name: logits, features: 6}
  - {op: cross_entropy, name: loss, in: [logits, file], label_smoothing: 0.1}
  - {op: accuracy, name: accuracy, in: [logits, file]}

data:
  batch: 32
  buckets: [16, 24, 32, 48, 80]
  train:
    words: {file: $file, truncate: true, range: [0, 0.9]}
    file: {file: $file, range: [0, 0.9]}
  test:
    words: {file: $file, truncate: true, range: [0.9, 1]}
    file: {file: $file, range: [0.9, 1]}

train:
  epochs: 6
  metrics: [accuracy]
  optimizer: {kind: adam, lr: 5e-3}
  schedule: {kind: cosine, warmup: 20}

output:
  log_every: 100
