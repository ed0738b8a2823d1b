# A U-Net as a surrogate for Darcy flow: from the permeability of a porous square to the pressure
# in it. The build computes the fields in darcy/. For finer ones (the side is a multiple of 8):
#
#   weft-darcy fields 1000 128
#   weft run inputs/unet.yaml vars.fields=fields vars.side=128
vars:
  fields: darcy
  side: 32
  width: 16

inputs:
  medium: {shape: [batch, 1, $side, $side], dtype: f32}
  pressure: {shape: [batch, 1, $side, $side], dtype: f32}

blocks:
  refine:
    - {op: conv, name: conv1, channels: $channels, kernel: 3, padding: 1}
    - {op: gelu}
    - {op: conv, name: conv2, channels: $channels, kernel: 3, padding: 1}
    - {op: gelu}
  descend:
    - {op: avg_pool, kernel: 2}
    - {block: refine, name: refine, with: {channels: $channels}}

model:
  - {block: refine, name: down0, in: medium, with: {channels: $width}}
  - {block: descend, name: down1, with: {channels: 2 * $width}}
  - {block: descend, name: down2, with: {channels: 2 * $width}}
  - {block: descend, name: down3, with: {channels: 4 * $width}}
  - {op: conv_transpose, name: rise2, channels: 2 * $width, kernel: 2, stride: 2}
  - {op: concat, in: [down2, rise2], dim: 1}
  - {block: refine, name: up2, with: {channels: 2 * $width}}
  - {op: conv_transpose, name: rise1, channels: 2 * $width, kernel: 2, stride: 2}
  - {op: concat, in: [down1, rise1], dim: 1}
  - {block: refine, name: up1, with: {channels: 2 * $width}}
  - {op: conv_transpose, name: rise0, channels: $width, kernel: 2, stride: 2}
  - {op: concat, in: [down0, rise0], dim: 1}
  - {block: refine, name: up0, with: {channels: $width}}
  - {op: conv, name: prediction, channels: 1, kernel: 1}
  - {op: mse, name: loss, in: [prediction, pressure]}

data:
  batch: 16
  train:  # the scale brings pressures to the order of 1
    medium: {file: $fields/log_permeability.npy, range: [0, 0.9]}
    pressure: {file: $fields/pressure.npy, scale: 20, range: [0, 0.9]}
  test:
    medium: {file: $fields/log_permeability.npy, range: [0.9, 1]}
    pressure: {file: $fields/pressure.npy, scale: 20, range: [0.9, 1]}

train:
  epochs: 30
  optimizer: {kind: adamw, lr: 2e-3}
  schedule: {kind: cosine, warmup: 30}
  clip_norm: 1
  eval_every: 180

output:
  log_every: 36
