# Goes after inputs/unet.yaml, and trains it on one random field of any size.
data:
  batch: 1
  train: {medium: {random: normal}, pressure: {random: normal}}

train: {steps: 2, optimizer: {kind: adamw, lr: 1e-4}}
