# An owner is deleted whose child the garbage collector cannot reach.
command: [reconciler, run, --no-leader-elect, --controllers=controlplane, --settle-window=20s]
preload: [controllers.preload, reconciler.cli.preload]
setup:
  - run: [reconciler, install, --install-scope, crds]
  - objects/cluster-scoped-blueprint.yaml
settle: {patience: 30s}
waitFor: {object: controlplane/acme}
steps:
  - apply: objects/cluster-scoped.yaml
  - delete: controlplane/acme
