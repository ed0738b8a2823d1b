# A six-layer transformer on random bytes. Its logits reuse the embedding's table.
vars:
  width: 384
  depth: 6
  context: 256

inputs:
  text: {shape: [batch, $context], dtype: i32}
  next: {shape: [batch, $context], dtype: i32}

blocks:
  layer:
    - {op: layer_norm, name: norm1}
    - {op: attention, name: attn, heads: $width / 64, causal: true}
    - {op: add, name: mixed, in: [input, attn]}
    - {op: layer_norm, name: norm2}
    - {op: linear, name: widen, features: 4 * $width}
    - {op: gelu}
    - {op: linear, name: narrow, features: $width}
    - {op: add, in: [mixed, narrow]}

model:
  - {op: embedding, name: bytes, in: text, rows: 256, features: $width, init: {normal: 0.02}}
  - {op: position_embedding, name: places, init: {normal: 0.02}}
  - {block: layer, name: h, repeat: $depth}
  - {op: layer_norm, name: norm}
  - {op: linear, name: scores, features: 256, bias: false, tie: bytes.weight}
  - {op: cross_entropy, name: loss, in: [scores, next]}

data:
  batch: 16
  train: {text: {random: 256}, next: {random: 256}}

train: {steps: 12, optimizer: {kind: adamw, lr: 1e-4}}
