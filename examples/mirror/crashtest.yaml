# A copy moves with a namespace's label, and goes when the Secret loses its own.
command: [python, mirror.py, run, --settle-window=20s]
setup: [namespaces.yaml]
steps:
  - apply: registry.yaml
  - patch: {object: namespace/blue, merge: {metadata: {labels: {team: null}}}}
  - patch: {object: namespace/green, merge: {metadata: {labels: {team: green}}}}
  - apply: unlabelled.yaml
