# Each migration and the backup run under one token, wherever the operator is killed.
command: [python, admin.py, serve, --settle-window=20s]
preload: [adapters.kubernetes, reconciler.cli.preload]
env: {RECORD: "{scratch}/{run}.jsonl"}
setup:
  - run: [python, shops.py, install, --install-scope, crds]
waitFor: {object: shop/acme}
check: [[python, admin.py, check]]
steps:
  - apply: shop.yaml
  - patch: {object: shop/acme, merge: {spec: {image: "example.com/shop:2"}}}
  - delete: shop/acme
