# A GPT-2 style model that predicts the next byte of a text. The last tenth is the test set.
# For another text: weft run inputs/gpt.yaml vars.text=FILE
vars:
  text: /usr/share/games/fortunes/cookie  # from Debian's fortunes
  layers: 4
  heads: 4
  width: 128
  context: 64
  dropout: 0

inputs:
  tokens: {shape: [batch, $context], dtype: i32}
  targets: {shape: [batch, $context], dtype: i32}

blocks:
  decoder:
    - {op: layer_norm, name: ln1}
    - {op: attention, name: attn, heads: $heads, causal: true, dropout: $dropout}
    - {op: dropout, name: mixed, p: $dropout}
    - {op: add, name: mid, in: [input, mixed]}
    - {op: layer_norm, name: ln2}
    - {op: linear, name: up, features: 4 * $width}
    - {op: gelu}
    - {op: linear, name: down, features: $width}
    - {op: dropout, name: fed, p: $dropout}
    - {op: add, name: out, in: [mid, fed]}

model:
  - {op: embedding, name: wte, in: tokens, rows: 256, features: $width, init: {normal: 0.02}}
  - {op: position_embedding, name: wpe, init: {normal: 0.02}}
  - {block: decoder, name: h, repeat: $layers}
  - {op: layer_norm, name: ln_f}
  - {op: linear, name: logits, features: 256, bias: false, tie: wte.weight}
  - {op: cross_entropy, name: loss, in: [logits, targets]}

data:
  batch: 12
  train:  # a window starts at every byte
    tokens: {file: $text, window: $context, stride: 1, range: [0, 0.9]}
    targets: {file: $text, window: $context, stride: 1, offset: 1, range: [0, 0.9]}
  test:
    tokens: {file: $text, window: $context, range: [0.9, 1]}
    targets: {file: $text, window: $context, offset: 1, range: [0.9, 1]}

train:
  steps: 2000
  optimizer: {kind: adamw, lr: 2e-3, betas: [0.9, 0.99], weight_decay: 0.1}
  params:
    "**.bias": {weight_decay: 0}
    h.*.ln*.weight: {weight_decay: 0}
    ln_f.weight: {weight_decay: 0}
  schedule: {kind: cosine, warmup: 100}
  clip_norm: 1
  eval_every: 500

output:
  log_every: 100
