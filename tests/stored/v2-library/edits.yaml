# A second run of `migrate`.
apiVersion: stored.example.com/v2
kind: Ledger
metadata: {name: w, namespace: stored-v2-library}
spec: {schemaVersion: 2}
