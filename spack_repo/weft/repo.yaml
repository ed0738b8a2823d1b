repo:
  namespace: weft
  api: v2.2
