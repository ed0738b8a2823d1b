# A speech-style recogniser: from frames of 16 bands to letters, with no alignment given. The data is
# generated, not recorded; the build writes it with weft-corpus.
vars:
  file: corpus/speech.h5
  width: 48

inputs:
  frames: {shape: [batch, 120, 16], ragged: time}
  letters: {shape: [batch, 12], dtype: i32, ragged: letters}

model:
  - {op: transpose, in: frames, order: [0, 2, 1]}
  - {op: conv, name: conv, channels: $width, kernel: 5, stride: 2, padding: 2, bias: false}
  - {op: batch_norm, name: norm}
  - {op: relu}
  - {op: transpose, order: [0, 2, 1]}
  - {op: gru, name: gru, features: $width, bidirectional: true}
  - {op: linear, name: logits, features: 13}  # the blank, and 12 letters
  - {op: ctc, name: loss, in: [logits, letters]}
  - {op: ctc_decode, name: heard, in: logits}
  - {op: error_rate, name: letter_errors, in: [heard, letters]}

data:
  batch: 32
  buckets: {time: [32, 48, 64, 80]}
  train:
    frames: {file: $file, range: [0, 0.9]}
    letters: {file: $file, range: [0, 0.9]}
  test:
    frames: {file: $file, range: [0.9, 1]}
    letters: {file: $file, range: [0.9, 1]}

train:
  epochs: 8
  metrics: [letter_errors]
  optimizer: {kind: adam, lr: 8e-3}
  schedule: {kind: cosine, warmup: 20}
  clip_norm: 5

output:
  log_every: 50
