# A generated password is the same wherever it is used, also for a user that comes later.
command: [reconciler, run, --no-leader-elect, --controllers=controlplane, --settle-window=20s]
preload: [controllers.preload, reconciler.cli.preload]
setup:
  - run: [reconciler, install, --install-scope, crds]
waitFor: {object: controlplane/acme}
steps:
  - apply: objects/generated.yaml
  - patch: {object: controlplane/acme, merge: {spec: {values: {users: [database, api]}}}}
check:
  - [python, same_password.py]
