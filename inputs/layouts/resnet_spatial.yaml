# Each rank of a pair has half the rows of every image, for when there are more ranks than samples.
parallel:
  mesh: {dp: rest, y: 2}
  data: dp
  shard:
    image: [dp, _, y]
