# A Llama style model that predicts the next byte of a text: RMS norm, rotary positions, grouped
# queries and a gated feed-forward layer. The last tenth of the text is the test set.
vars:
  text: /usr/share/games/fortunes/cookie  # from Debian's fortunes
  layers: 4
  heads: 8
  kv_heads: 4
  width: 128
  hidden: 352
  context: 128

inputs:
  tokens: {shape: [batch, $context], dtype: i32}
  targets: {shape: [batch, $context], dtype: i32}

blocks:
  decoder:
    - {op: rms_norm, name: norm1, eps: 1e-5}
    - {op: attention, name: attn, heads: $heads, kv_heads: $kv_heads, rope: 10000, causal: true, bias: false}
    - {op: add, name: mid, in: [input, attn]}
    - {op: rms_norm, name: norm2, eps: 1e-5}
    - {op: linear, name: gate, features: $hidden, bias: false}
    - {op: silu, name: opening}
    - {op: linear, name: up, in: norm2, features: $hidden, bias: false}
    - {op: mul, in: [opening, up]}
    - {op: linear, name: down, features: $width, bias: false}
    - {op: add, name: out, in: [mid, down]}

model:
  - {op: embedding, name: embed, in: tokens, rows: 256, features: $width, init: {normal: 0.02}}
  - {block: decoder, name: h, repeat: $layers}
  - {op: rms_norm, name: norm, eps: 1e-5}
  - {op: linear, name: logits, features: 256, bias: false}
  - {op: cross_entropy, name: loss, in: [logits, targets]}

data:
  batch: 8
  train:  # a window starts at every byte
    tokens: {file: $text, window: $context, stride: 1, range: [0, 0.9]}
    targets: {file: $text, window: $context, stride: 1, offset: 1, range: [0, 0.9]}
  test:
    tokens: {file: $text, window: $context, range: [0.9, 1]}
    targets: {file: $text, window: $context, offset: 1, range: [0.9, 1]}

train:
  steps: 1000
  optimizer: {kind: adamw, lr: 2e-3, betas: [0.9, 0.95], weight_decay: 0.1}
  params:
    h.*.norm*.weight: {weight_decay: 0}
    norm.weight: {weight_decay: 0}
  schedule: {kind: cosine, warmup: 50}
  clip_norm: 1
  eval_every: 250

output:
  log_every: 50
