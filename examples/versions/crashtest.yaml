# The operator starts on an object that its last release stored as v1, and moves it to v2.
command: [python, caches.py, run, --no-leader-elect, --settle-window=20s]
preload: [adapters.kubernetes, reconciler.cli.preload]
setup:
  - run: [python, caches_v1.py, install, --install-scope, crds]
  - old.yaml
  - run: [python, caches.py, install, --install-scope, crds]
waitFor: {object: crd/caches.example.com, jsonPath: ".status.storedVersions[*]", equals: v2}
steps:
  - apply: grown.yaml
