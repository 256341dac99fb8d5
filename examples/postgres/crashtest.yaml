# No role or database is missing or left behind, wherever the operator is killed.
# Set PGHOST and the other PG* variables to a server that is only for tests.
command: [python, postgres.py, run, --settle-window=20s]
env: {NAME_PREFIX: "crash_{run}_"}
setup:
  - run: [python, postgres.py, install, --install-scope, crds]
waitFor: {object: database/orders}
check: [[python, check.py]]
steps:
  - apply: orders.yaml
  - patch: {object: database/orders, merge: {spec: {description: "Bob's orders; all of them"}}}
  - delete: database/orders
