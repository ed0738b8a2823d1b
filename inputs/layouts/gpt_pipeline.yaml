# Two pipeline stages, cut where their costs balance. The tied embedding is used on both.
parallel:
  mesh: {pp: 2, dp: rest}
  data: dp
  pipeline: {axis: pp, schedule: 1f1b}
  micro_batches: 3
