# Copies come and go with the namespaces' labels, and all go when the Secret loses its own.
command: [python, mirror.py, run, --settle-window=20s]
preload: [adapters.kubernetes, reconciler.cli.preload]
setup: [namespaces.yaml]
steps:
  - apply: registry.yaml
  - patch: {object: namespace/green, merge: {metadata: {labels: {team: green}}}}
  - patch: {object: namespace/blue, merge: {metadata: {labels: {team: null}}}}
  - apply: unlabelled.yaml
