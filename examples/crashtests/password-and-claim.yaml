# A generated password and a claim last through an upgrade.
command: [python, ../stateful/stores.py, run, --no-leader-elect, --settle-window=20s]
preload: [adapters.kubernetes, reconciler.cli.preload]
setup:
  - run: [python, ../stateful/stores.py, install, --install-scope, crds]
waitFor: {object: store/orders}
steps:
  - apply: ../stateful/orders.yaml
  - patch: {object: store/orders, merge: {spec: {image: "example.com/db:2"}}}
  - delete: store/orders
