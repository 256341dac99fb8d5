# No monitor is made twice, missed or left behind, wherever the operator is killed or a call fails.
command: [python, monitors.py, run, --settle-window=20s]
preload: [reconciler.cli.preload]
# A late write lands after a start and the hold. The settle window must outlast both, and the patience the window.
settle: {hold: 3s, patience: 25s}
services:
  http:
    - {env: MONITORS_URL, command: [python, service.py, "{port}"], state: /monitors}
setup:
  - run: [python, monitors.py, install, --install-scope, crds]
waitFor: {object: check/shop}
steps:
  - apply: shop.yaml
  - patch: {object: check/shop, merge: {spec: {url: "https://shop.example.com/health"}}}
  - patch: {object: check/shop, merge: {spec: {region: us}}}
  - delete: check/shop
