apiVersion: apps/v1
kind: StatefulSet
metadata: {name: tenant}
spec:
  selector:
    matchLabels: {app: tenant}
  template:
    metadata:
      labels: {app: tenant}
    spec:
      nodeSelector: {tier: gold}
      containers: [{name: main, image: example.com/app}]
