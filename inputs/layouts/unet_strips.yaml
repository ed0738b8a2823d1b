# Every field is cut into one strip of rows for each rank. Convolutions exchange halos.
parallel:
  mesh: {y: rest}
  shard:
    medium: [_, _, y]
    pressure: [_, _, y]
