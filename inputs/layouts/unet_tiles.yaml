# Every field is cut into 2 x 2 tiles, and the batch is split over the groups of 4 ranks.
parallel:
  mesh: {dp: rest, y: 2, x: 2}
  data: dp
  shard:
    medium: [dp, _, y, x]
    pressure: [dp, _, y, x]
