# Convolutions are data parallel on all ranks. The dense layer, which has nearly all the weights,
# is split by outputs, so its gradient is never sent.
parallel:
  mesh: {x: rest}
  data: x
  shard:
    hidden.weight: [x]
    hidden: [_, x]
