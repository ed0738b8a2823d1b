# GPT-2 with 124 M parameters, on random tokens. The vocabulary of 50,257 is padded to a multiple of
# 64, without which the rows of the logits are not aligned for a GPU's tensor cores.
vars: {layers: 12, width: 768, vocabulary: 50304, context: 1024}

inputs:
  tokens: {shape: [batch, $context], dtype: i32}
  targets: {shape: [batch, $context], dtype: i32}

blocks:
  decoder:
    - {op: layer_norm, name: ln1}
    - {op: attention, name: attn, heads: $width / 64, causal: true}
    - {op: add, name: mid, in: [input, attn]}
    - {op: layer_norm, name: ln2}
    - {op: linear, name: up, features: 4 * $width}
    - {op: gelu, approximate: tanh}
    - {op: linear, name: down, features: $width}
    - {op: add, in: [mid, down]}

model:
  - {op: embedding, name: wte, in: tokens, rows: $vocabulary, features: $width, init: {normal: 0.02}}
  - {op: position_embedding, name: wpe, init: {normal: 0.02}}
  - {block: decoder, name: h, repeat: $layers}
  - {op: layer_norm, name: ln_f}
  - {op: linear, name: logits, features: $vocabulary, bias: false, tie: wte.weight}
  - {op: cross_entropy, name: loss, in: [logits, targets]}

data:
  batch: 8
  train: {tokens: {random: $vocabulary}, targets: {random: $vocabulary}}

train:
  steps: 30
  precision: bf16
  optimizer: {kind: adamw, lr: 1e-4}
  clip_norm: 1
