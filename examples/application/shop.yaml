apiVersion: example.com/v1
kind: Shop
metadata: {name: acme}
spec: {image: "example.com/shop:1"}
