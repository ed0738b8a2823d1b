# The tensor split, with the norms and the residual stream split along the sequence. Each
# all-reduce becomes a reduce-scatter and an all-gather, and no activation is held twice.
parallel:
  mesh: {dp: rest, mp: 2}
  data: dp
  shard:
    wte.weight: [mp]
    h.*.attn.*.weight: [mp]
    h.*.attn.out.weight: [_, mp]
    h.*.up.weight: [mp]
    h.*.down.weight: [_, mp]
    h.*.ln*: [dp, mp]
    h.*.mid: [dp, mp]
    h.*.out: [dp, mp]
