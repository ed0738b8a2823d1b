# A small classifier for Fashion-MNIST, from Debian's dataset-fashion-mnist.
vars:
  folder: /usr/share/datasets/fashion-mnist
  width: 256

inputs:
  image: {shape: [batch, 1, 28, 28], dtype: f32}
  label: {shape: [batch], dtype: i64}

model:
  - {op: flatten, in: image}
  - {op: linear, name: hidden, features: $width}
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
  epochs: 5
  metrics: [accuracy]
  optimizer: {kind: sgd, lr: 0.1, momentum: 0.5}
  schedule: {kind: cosine, warmup: 200}

output:
  log_every: 500
