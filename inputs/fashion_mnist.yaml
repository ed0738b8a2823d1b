# A small convolutional classifier for Fashion-MNIST, from Debian's dataset-fashion-mnist.
vars:
  folder: /usr/share/datasets/fashion-mnist
  width: 16

inputs:
  image: {shape: [batch, 1, 28, 28], dtype: f32}
  label: {shape: [batch], dtype: i64}

blocks:
  halve:
    - {op: conv, name: conv, channels: $channels, kernel: 3, padding: 1, bias: false}
    - {op: batch_norm, name: norm}
    - {op: relu}
    - {op: max_pool, kernel: 2}

model:
  - {block: halve, name: fine, in: image, with: {channels: $width}}
  - {block: halve, name: coarse, with: {channels: 2 * $width}}
  - {op: flatten}
  - {op: linear, name: hidden, features: 128}
  - {op: relu}
  - {op: linear, name: logits, features: 10}
  - {op: cross_entropy, name: loss, in: [logits, label]}
  - {op: accuracy, name: accuracy, in: [logits, label]}

data:
  batch: 128
  train:
    image: {file: $folder/train-images-idx3-ubyte.gz, scale: 1 / 255}
    label: {file: $folder/train-labels-idx1-ubyte.gz}
  test:
    image: {file: $folder/t10k-images-idx3-ubyte.gz, scale: 1 / 255}
    label: {file: $folder/t10k-labels-idx1-ubyte.gz}

train:
  epochs: 3
  metrics: [accuracy]
  optimizer: {kind: adamw, lr: 3e-3}
  schedule: {kind: cosine, warmup: 50}
  eval_every: 469  # one epoch

output:
  log_every: 100
