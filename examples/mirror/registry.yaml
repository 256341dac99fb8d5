apiVersion: v1
kind: Secret
metadata:
  name: registry
  labels: {example.com/mirror: "true"}
  annotations: {example.com/mirror-to: team}
stringData: {token: not-a-real-one}
