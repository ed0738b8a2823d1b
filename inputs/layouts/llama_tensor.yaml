# Heads, the feed-forward layer and the vocabulary are split on pairs of ranks.
parallel:
  mesh: {dp: rest, mp: 2}
  data: dp
  shard:
    embed.weight: [mp]
    h.*.attn.*.weight: [mp]
    h.*.attn.out.weight: [_, mp]
    h.*.gate.weight: [mp]
    h.*.up.weight: [mp]
    h.*.down.weight: [_, mp]
    logits.weight: [mp]
