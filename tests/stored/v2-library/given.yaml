# Only v1 has `currency`, so the stored object holds it in the conversion annotation.
apiVersion: stored.example.com/v1
kind: Ledger
metadata: {name: w, namespace: stored-v2-library}
spec: {release: 1, currency: EUR}
---
# Only v2 has `audited`.
apiVersion: stored.example.com/v2
kind: Ledger
metadata: {name: new, namespace: stored-v2-library}
spec: {schemaVersion: 1, audited: true}
