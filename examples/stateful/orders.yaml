apiVersion: example.com/v1
kind: Store
metadata: {name: orders}
spec: {image: "example.com/db:1"}
