# The hidden layer is split over all ranks. One pin is enough.
parallel:
  mesh: {mp: rest}
  shard:
    up.weight: [mp]
