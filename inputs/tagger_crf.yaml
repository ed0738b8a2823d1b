# Restores the capitals and punctuation of Debian's fortunes from eight features of each word. A tag
# is 1 for a capital, plus 2 before a pause or 4 at the end of a sentence. The build writes the file.
vars:
  file: corpus/punctuation.h5
  width: 64

inputs:
  word: &sequence {shape: [batch, 64], dtype: i32, ragged: true}
  before: *sequence
  after: *sequence
  prefix: *sequence
  suffix: *sequence
  letters: *sequence
  remaining: *sequence
  file: *sequence
  tags: *sequence

blocks:
  table:
    - {op: embedding, name: table, rows: $rows, features: $features, sparse: true, init: {normal: 0.1}}
  there_and_back:
    - {op: lstm, name: there, features: $width}
    - {op: lstm, name: back, features: $width, reverse: true}
    - {op: add, in: [input, back]}

model:
  - {block: table, name: e0, in: word, with: {rows: 16384, features: 32}}
  - {block: table, name: e1, in: before, with: {rows: 16384, features: 8}}
  - {block: table, name: e2, in: after, with: {rows: 16384, features: 8}}
  - {block: table, name: e3, in: prefix, with: {rows: 2048, features: 16}}
  - {block: table, name: e4, in: suffix, with: {rows: 2048, features: 16}}
  - {block: table, name: e5, in: letters, with: {rows: 16, features: 4}}
  - {block: table, name: e6, in: remaining, with: {rows: 16, features: 8}}
  - {block: table, name: e7, in: file, with: {rows: 9, features: 4}}
  - {op: concat, in: [e0, e1, e2, e3, e4, e5, e6, e7], dim: 2}
  - {op: dropout, p: 0.3}
  - {op: linear, name: mix, features: $width}
  - {block: there_and_back, name: h, repeat: 2}
  - {op: linear, name: scores, features: 6}
  - {op: crf, name: loss, in: [scores, tags]}
  - {op: crf_decode, name: path, in: scores, of: loss}
  - {op: accuracy, name: accuracy, in: [path, tags]}

data:
  batch: 32
  buckets: [12, 16, 24, 32, 48]
  train:
    word: &train {file: $file, truncate: true, range: [0, 0.9]}
    before: *train
    after: *train
    prefix: *train
    suffix: *train
    letters: *train
    remaining: *train
    file: *train
    tags: *train
  test:
    word: &test {file: $file, truncate: true, range: [0.9, 1]}
    before: *test
    after: *test
    prefix: *test
    suffix: *test
    letters: *test
    remaining: *test
    file: *test
    tags: *test

train:
  epochs: 3
  metrics: [accuracy]
  optimizer: {kind: adam, lr: 6e-3}
  schedule: {kind: cosine, warmup: 20}
  clip_norm: 20

output:
  log_every: 100
