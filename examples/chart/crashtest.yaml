# Each hook runs once, and the password lasts through an upgrade.
command: [python, shops.py, run, --no-leader-elect, --settle-window=20s]
preload: [adapters.kubernetes, reconciler.cli.preload]
setup:
  - run: [python, shops.py, install, --install-scope, crds]
waitFor: {object: shop/acme}
steps:
  - apply: acme.yaml
  - patch: {object: shop/acme, merge: {spec: {version: "2"}}}
  - delete: shop/acme
