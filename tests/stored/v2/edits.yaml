# Revision 2 rolls the API, and releases the claim.
apiVersion: reconciler.dev/v1alpha1
kind: Blueprint
metadata: {name: stored-v2}
spec: {defaults: {greeting: welcome, archive: false}}
---
apiVersion: reconciler.dev/v1alpha1
kind: Blueprint
metadata: {name: stored-v2-halted}
spec: {defaults: {notes: false}}
