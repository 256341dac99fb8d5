apiVersion: reconciler.dev/v1alpha1
kind: AWSAccount
metadata: {name: red}
spec:
  roleARN: arn:aws:iam::111122223333:role/nodes
  externalID: only-for-this-cluster
  region: eu-west-1
  namespaceSelector: {}
  limits: {instances: 6, hosts: 6}
---
apiVersion: reconciler.dev/v1alpha1
kind: AWSAccount
metadata: {name: blue}
spec:
  roleARN: arn:aws:iam::444455556666:role/nodes
  region: us-east-1
  namespaceSelector: {}
