# Three components that depend on each other are applied, and then pruned.
command: [reconciler, run, --no-leader-elect, --controllers=controlplane, --settle-window=20s]
preload: [controllers.preload, reconciler.cli.preload]
setup:
  - run: [reconciler, install, --install-scope, crds]
  - objects/chain-blueprint.yaml
waitFor: {object: controlplane/acme}
steps:
  - apply: objects/chain.yaml
  - patch: {object: controlplane/acme, merge: {spec: {values: {enabled: false}}}}
