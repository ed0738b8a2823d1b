# Fine-tunes the published GPT-2 (124 M parameters). convert.py puts a copy of this deck beside the
# weights and the tokens that it reads.
vars: {layers: 12, heads: 12, width: 768, vocabulary: 50257, context: 64}

inputs:
  tokens: {shape: [batch, $context], dtype: i32}
  targets: {shape: [batch, $context], dtype: i32}

blocks:
  decoder:
    - {op: layer_norm, name: ln1}
    - {op: attention, name: attn, heads: $heads, causal: true}
    - {op: add, name: mid, in: [input, attn]}
    - {op: layer_norm, name: ln2}
    - {op: linear, name: up, features: 4 * $width}
    - {op: gelu, approximate: tanh}
    - {op: linear, name: down, features: $width}
    - {op: add, name: out, in: [mid, down]}

model:
  - {op: embedding, name: wte, in: tokens, rows: $vocabulary, features: $width}
  - {op: position_embedding, name: wpe, rows: 1024}
  - {block: decoder, name: h, repeat: $layers}
  - {op: layer_norm, name: ln_f}
  - {op: linear, name: logits, features: $vocabulary, bias: false, tie: wte.weight}
  - {op: cross_entropy, name: loss, in: [logits, targets]}

data:
  batch: 4
  train:
    tokens: {file: tokens.bin, element: u16, window: $context}
    targets: {file: tokens.bin, element: u16, window: $context, offset: 1}

train:
  init: gpt2.safetensors
  steps: 100
  optimizer: {kind: adamw, lr: 3e-5}
  clip_norm: 1
