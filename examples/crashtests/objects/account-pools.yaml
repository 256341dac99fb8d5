apiVersion: reconciler.dev/v1alpha1
kind: NodePool
metadata: {name: plain}
spec:
  replicas: 1
  platform:
    aws:
      account: blue
      instanceType: m5.large
      ami: ami-0123456789abcdef0
      subnets: [{id: subnet-0123456789abcdef0}]
---
apiVersion: reconciler.dev/v1alpha1
kind: NodePool
metadata: {name: virt}
spec:
  replicas: 3
  management:
    replace:
      rollingUpdate: {maxSurge: 3}
  platform:
    aws:
      account: red
      instanceType: c8i.48xlarge # one to a host
      ami: ami-0123456789abcdef0
      subnets: [{id: subnet-0123456789abcdef0}, {id: subnet-0123456789abcdef1}, {id: subnet-0123456789abcdef2}]
      hostPlacement: {affinity: DedicatedHost, allocationStrategy: Dynamic}
