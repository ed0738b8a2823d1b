# Pipeline, data and tensor parallelism at once, on a multiple of 4 ranks.
parallel:
  mesh: {pp: 2, dp: rest, mp: 2}
  data: dp
  shard:
    wte.weight: [mp]
    h.*.attn.*.weight: [mp]
    h.*.attn.out.weight: [_, mp]
    h.*.up.weight: [mp]
    h.*.down.weight: [_, mp]
  zero: {axis: dp, stage: 1}
  pipeline: {axis: pp, schedule: interleaved}
  micro_batches: 3
