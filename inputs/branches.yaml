# Fashion-MNIST with control flow. Dark and bright images go through different networks. Then each
# sample is refined until the model is sure of it, for at most four rounds.
vars:
  folder: /usr/share/datasets/fashion-mnist
  width: 128

inputs:
  image: {shape: [batch, 28, 28], dtype: f32}
  label: {shape: [batch], dtype: i64}

blocks:
  expert:
    - {op: linear, name: first, features: 2 * $width}
    - {op: relu}
    - {op: linear, name: second, features: $width}
    - {op: relu}
  unsure:
    inputs: [state, logits]
    layers:
      - {op: softmax, in: logits}
      - {op: max, name: belief, dims: [1]}
      - {op: less, in: [belief, 0.9]}
  refine:
    inputs: [state, logits]
    outputs: [next, better]
    layers:
      - {op: linear, name: think, in: state, features: $width}
      - {op: tanh, name: thought}
      - {op: add, name: next, in: [state, thought]}
      - {op: linear, name: correction, features: 10, init: {constant: 0}}
      - {op: add, name: better, in: [logits, correction]}

model:
  - {op: flatten, name: pixels, in: image}
  - {op: mean, name: brightness, dims: [1]}
  - {op: greater, name: bright, in: [brightness, 0.28]}
  - {op: if, name: routed, in: pixels, condition: bright, then: expert, else: expert}
  - {op: linear, name: guess, features: 10}
  - {op: while, name: loop, in: [routed, guess], condition: unsure, body: refine, max: 4}
  - {op: cross_entropy, name: first, in: [guess, label]}
  - {op: cross_entropy, name: last, in: [loop.better, label]}
  - {op: accuracy, name: accuracy, in: [loop.better, label]}
  - {op: mean, name: rounds, in: loop.rounds}

data:
  batch: 128
  train:
    image: {file: $folder/train-images-idx3-ubyte.gz, scale: 1 / 255}
    label: {file: $folder/train-labels-idx1-ubyte.gz}
  test:
    image: {file: $folder/t10k-images-idx3-ubyte.gz, scale: 1 / 255}
    label: {file: $folder/t10k-labels-idx1-ubyte.gz}

train:
  epochs: 4
  loss: {last: 1, first: 0.5}
  metrics: [accuracy, rounds]
  optimizer: {kind: adamw, lr: 2e-3}
  schedule: {kind: cosine, warmup: 50}

output:
  log_every: 200
