# The secrets move from the default ServiceAccount to one that has one of them already, change, and go.
command: [python, registries.py, run, --no-leader-elect, --settle-window=20s]
preload: [adapters.kubernetes, reconciler.cli.preload]
setup:
  - run: [python, registries.py, install, --install-scope, crds]
  - builder.yaml
waitFor: {object: registry/quay}
steps:
  - apply: quay.yaml
  - patch: {object: registry/quay, merge: {spec: {serviceAccount: builder}}}
  - patch: {object: registry/quay, merge: {spec: {secrets: [mirror]}}}
  - delete: registry/quay
# The explorer does not compare a default ServiceAccount, since Kubernetes makes it.
check:
  - [sh, -c, 'account=$(kubectl get serviceaccount default -o yaml) && ! echo "$account" | grep -E "quay|shared"']
