apiVersion: reconciler.dev/v1alpha1
kind: NodePool
metadata: {name: workers}
spec:
  replicas: 1
  nodeRegistration: {timeout: 15m}
  nodeLabels: {tier: gold}
  platform:
    aws:
      instanceType: m5.large
      ami: ami-0123456789abcdef0
      subnets: [{id: subnet-0123456789abcdef0}]
