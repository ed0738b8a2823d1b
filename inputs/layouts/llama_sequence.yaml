# For long contexts: each rank of a pair has half of every sequence. Attention trades that split
# for one by heads, and back, with all-to-alls.
parallel:
  mesh: {dp: rest, sp: 2}
  data: dp
  shard:
    tokens: [dp, sp]
    targets: [dp, sp]
