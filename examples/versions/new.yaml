apiVersion: example.com/v2
kind: Cache
metadata: {name: pages}
spec:
  memory: {mebibytes: 256, eviction: lfu}
