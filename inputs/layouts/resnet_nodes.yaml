# Data parallel on many nodes: gradients are summed within each node and then across nodes, in
# small buckets that travel during the backward pass.
parallel:
  mesh: {dp: rest}
  data: dp
  gradients: {bucket: 256KiB, hierarchical: true, communicators: 2}
