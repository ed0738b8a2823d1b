# A residual network of 6 * depth + 2 layers for Fashion-MNIST, from Debian's dataset-fashion-mnist.
vars:
  folder: /usr/share/datasets/fashion-mnist
  width: 16
  depth: 2  # blocks at each of the three resolutions; at least 2

inputs:
  image: {shape: [batch, 1, 28, 28], dtype: f32}
  label: {shape: [batch], dtype: i64}

blocks:
  branch:
    - {op: conv, name: conv1, channels: $channels, kernel: 3, stride: $stride, padding: 1, bias: false}
    - {op: batch_norm, name: norm1}
    - {op: relu}
    - {op: conv, name: conv2, channels: $channels, kernel: 3, padding: 1, bias: false}
    - {op: batch_norm, name: norm2}
  keep:
    - {block: branch, name: branch, with: {channels: $channels, stride: 1}}
    - {op: add, in: [input, branch]}
    - {op: relu}
  halve:
    - {block: branch, name: branch, with: {channels: $channels, stride: 2}}
    - {op: conv, name: project, in: input, channels: $channels, kernel: 1, stride: 2, bias: false}
    - {op: batch_norm, name: shortcut}
    - {op: add, in: [shortcut, branch]}
    - {op: relu}

model:
  - {op: conv, name: stem, in: image, channels: $width, kernel: 3, padding: 1, bias: false}
  - {op: batch_norm, name: stem_norm}
  - {op: relu}
  - {block: keep, name: fine, repeat: $depth, with: {channels: $width}}
  - {block: halve, name: to_middle, with: {channels: 2 * $width}}
  - {block: keep, name: middle, repeat: $depth - 1, with: {channels: 2 * $width}}
  - {block: halve, name: to_coarse, with: {channels: 4 * $width}}
  - {block: keep, name: coarse, repeat: $depth - 1, with: {channels: 4 * $width}}
  - {op: mean, name: pooled, dims: [2, 3]}
  - {op: linear, name: logits, features: 10}
  - {op: cross_entropy, name: loss, in: [logits, label], label_smoothing: 0.1}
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
  epochs: 8
  metrics: [accuracy]
  optimizer: {kind: sgd, lr: 0.1, momentum: 0.9, weight_decay: 5e-4}
  schedule: {kind: cosine, warmup: 50}
  eval_every: 469  # one epoch

output:
  log_every: 50
