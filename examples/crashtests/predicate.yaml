# A predicate goes off and on again.
command: [reconciler, run, --no-leader-elect, --controllers=controlplane, --settle-window=20s]
preload: [controllers.preload, reconciler.cli.preload]
setup:
  - run: [reconciler, install, --install-scope, crds]
  - objects/shop-blueprint.yaml
waitFor: {object: controlplane/acme}
steps:
  - apply: objects/shop.yaml
  - patch: {object: controlplane/acme, merge: {spec: {values: {metrics: false}}}}
  - patch: {object: controlplane/acme, merge: {spec: {values: {metrics: true}}}}
