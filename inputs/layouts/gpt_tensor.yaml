# Megatron's tensor split on pairs of ranks, and data parallel across the pairs. The first product
# of each half of a block is split by outputs and the second by inputs; completion finds the rest.
parallel:
  mesh: {dp: rest, mp: 2}
  data: dp
  shard:
    wte.weight: [mp]
    h.*.attn.*.weight: [mp]
    h.*.attn.out.weight: [_, mp]
    h.*.up.weight: [mp]
    h.*.down.weight: [_, mp]
