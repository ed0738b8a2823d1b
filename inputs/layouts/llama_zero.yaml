# The least memory on any number of ranks: each holds a share of the weights, their gradients and
# the optimiser's state, and a block's activations are computed again for its backward pass.
parallel:
  mesh: {dp: rest}
  data: dp
  zero: {axis: dp, stage: 3}
  recompute: [h.*]
